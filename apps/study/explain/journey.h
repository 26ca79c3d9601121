// One image's way through an EfficientNet: a few channels of every tensor, and the size of every gradient.
#pragma once

#include <optional>
#include <vector>

#include "effnet/apps/study/report/overlay.h"
#include "effnet/models/model.h"

namespace effnet::explain {

constexpr int kShownChannels = 9;

// Some channels of one tensor.
struct Maps {
  int side = 0;
  std::vector<int> channels;
  std::vector<std::vector<float>> values;  // for each of those, [side][side]
};

struct BlockVisit {
  // These three hold the same channels: those that vary most over the image once the gates have acted.
  // `expanded` is the block's input if it does not expand. Both tensors are after batch norm and the activation.
  Maps expanded, filters, filtered;
  std::vector<float> gates;  // of all channels; none without squeeze-excite
  Maps output;
  Maps input;  // of a Fused-MBConv, which has no depthwise layer, no gates, and `expanded` only if it projects

  // Root mean squares. The gradients are those of the target's logit, by each convolution's weights.
  double output_size = 0;
  double expand_gradient = 0, depthwise_gradient = 0, project_gradient = 0;
};

struct Journey {
  Image picture;                 // as the model saw it
  Maps stem_filters;             // all of them, each [side][side][3]
  std::vector<Maps> stem, head;  // up to three sets of channels each
  std::vector<BlockVisit> blocks;
  std::vector<float> probabilities;
  bool has_findings = false;
  std::vector<int> flagged;  // by the model's thresholds
  int label = 0;             // the likeliest class, or the likeliest finding among any that are flagged
  int target = 0;            // the class that is explained
  report::HeatMap evidence;  // Grad-CAM, for the target
};

// The target is by default the class_to_explain(). Leaves the network in evaluation mode, and replaces its parameters'
// gradients.
Journey follow(const Model& model, const Image& image, std::optional<int> target = {});

}  // namespace effnet::explain
