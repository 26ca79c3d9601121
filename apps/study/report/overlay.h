// A heat map, such as Grad-CAM's, laid over the picture that it explains.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "effnet/apps/study/report/trial.h"
#include "effnet/data/image/image.h"

namespace effnet::report {

// A coarse grid over the whole picture. A value is what its cell adds to a logit, and one below 0 counts as 0.
struct HeatMap {
  int height = 0, width = 0;
  std::vector<float> values;
};

// The picture in grey, under heat that shows from clear through purple and orange to yellow, at the map's maximum.
// A map without a positive value leaves the picture as it is.
Image overlay(const Image& picture, const HeatMap& map);

// The colours from no heat to the most, from left to right, as they look on a middling grey.
Image heat_colours(int height, int width);
// What the last of them stands for: "0.42 logits a cell".
std::string peak_text(const HeatMap& map);

// An overlay over a strip that has the label and the scale of the map's colours. It is at least kLegendWidth
// wide. The letters are ASCII's, and any other shows as a question mark.
constexpr int kLegendWidth = 256;
Image with_legend(const Image& overlaid, const HeatMap& map, const std::string& label);

// For Trial::illustrations. `image` is as in metrics::Case, and `picture` is what the model saw.
Illustration illustrate(int64_t image, const Image& picture, const HeatMap& map);

}  // namespace effnet::report
