// Grad-CAM (Selvaraju et al., 2017): where in an image the evidence for a class lies.
//
//   weight[c] = mean over cells of d logit / d A[cell][c],    map[cell] = ReLU(sum over c of weight[c] A[cell][c])
//
// A is the backbone's last feature maps, so the map is as coarse as they are: 7 x 7 for an image of 224 x 224.
//
// A map of 7 x 7 cells or fewer can miss a nodule by a whole cell. It is sharpened by the output B of the last block
// that has more cells, and 7 x 7 at least. So far from the classifier a channel's gradient changes its sign from cell
// to cell, and its mean is noise, so each value is weighed by its own gradient:
//
//   fine[cell] = sum over c of ReLU(B[cell][c] d logit / d B[cell][c]),  less the median of all cells
//
// That finds the place, but is much the same for every class. The result is fine (map / its peak)^(1/4): the coarse
// map rules places out, and hardly moves those that it allows.
#pragma once

#include <span>
#include <vector>

#include "effnet/apps/study/report/overlay.h"
#include "effnet/models/model.h"

namespace effnet {

// `picture` is as fit_to_input() gives it. Leaves the network in evaluation mode, and its gradients alone.
report::HeatMap grad_cam(const Model& model, const Image& picture, int target_class);
// Of a batch, with a class for each picture.
std::vector<report::HeatMap> grad_cam(const Model& model, std::span<const Image> pictures,
                                      std::span<const int> target_classes);

// The class that a heat map is of unless another is asked for: the likeliest that is flagged, or else the likeliest.
int class_to_explain(std::span<const float> probabilities, std::span<const int> flagged);
// The class that a user asks for by its name. Throws a UsageError that lists the names.
int heat_map_class(const std::vector<std::string>& classes, const std::string& name);

}  // namespace effnet
