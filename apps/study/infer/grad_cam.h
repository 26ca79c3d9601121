// Grad-CAM (Selvaraju et al., 2017): where in an image the evidence for a class lies.
//
//   weight[c] = mean over pixels of d logit / d A[pixel][c],    map[pixel] = ReLU(sum over c of weight[c] A[pixel][c])
//
// A is the backbone's last feature maps, so the map is as coarse as they are: 7 x 7 for an image of 224 x 224.
#pragma once

#include <span>
#include <vector>

#include "effnet/apps/study/report/overlay.h"
#include "effnet/models/model.h"

namespace effnet {

// `picture` is as fit_to_input() gives it. Leaves the network in evaluation mode.
report::HeatMap grad_cam(const Model& model, const Image& picture, int target_class);
// Of a batch, with a class for each picture.
std::vector<report::HeatMap> grad_cam(const Model& model, std::span<const Image> pictures,
                                      std::span<const int> target_classes);

}  // namespace effnet
