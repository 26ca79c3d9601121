// A heat map, such as Grad-CAM's, laid over the picture that it explains.
#pragma once

#include <cstdint>
#include <vector>

#include "effnet/apps/study/report/trial.h"
#include "effnet/data/image/image.h"

namespace effnet::report {

// A coarse grid over the whole picture. Only the values' ratios matter, and those below 0 count as 0.
struct HeatMap {
  int height = 0, width = 0;
  std::vector<float> values;
};

// A colour picture of the same size. Heat shows from clear through purple and orange to yellow, at the map's maximum.
// A map without a positive value leaves the picture as it is.
Image overlay(const Image& picture, const HeatMap& map);

// For Trial::illustrations. `image` is as in metrics::Case, and `picture` is what the model saw.
Illustration illustrate(int64_t image, const Image& picture, const HeatMap& map);

}  // namespace effnet::report
