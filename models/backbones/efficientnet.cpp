#include "effnet/models/backbones/efficientnet.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "effnet/kernels/platform/error.h"

namespace effnet {
namespace {

struct Stage {
  int expansion, channels, repeats, kernel, stride;  // the stride is the first block's
};

constexpr int kStemChannels = 32, kHeadChannels = 1280;
constexpr std::array<Stage, 7> kStages{{{1, 16, 1, 3, 1},
                                        {6, 24, 2, 3, 2},
                                        {6, 40, 2, 5, 2},
                                        {6, 80, 3, 3, 2},
                                        {6, 112, 3, 5, 1},
                                        {6, 192, 4, 5, 2},
                                        {6, 320, 1, 3, 1}}};

// The nearest multiple of 8, unless that loses over a tenth.
int scaled_channels(int channels, double width) {
  const double exact = channels * width;
  const int nearest = std::max(8, static_cast<int>(exact + 4) / 8 * 8);
  return nearest < 0.9 * exact ? nearest + 8 : nearest;
}

int scaled_repeats(int repeats, double depth) { return static_cast<int>(std::ceil(repeats * depth)); }

}  // namespace

Scaling compound_scaling(double phi) {
  return {.width = std::pow(1.1, phi),
          .depth = std::pow(1.2, phi),
          .size = static_cast<int>(std::lround(224 * std::pow(1.15, phi)))};
}

EfficientNet::EfficientNet(const Options& options) : channels_(scaled_channels(kHeadChannels, options.width)) {
  if (!(options.width > 0 && options.depth > 0)) {
    throw UsageError(fmt::format("width and depth must be above 0, not {} and {}", options.width, options.depth));
  }
  int block_count = 0;
  for (const Stage& stage : kStages) block_count += scaled_repeats(stage.repeats, options.depth);

  int in = scaled_channels(kStemChannels, options.width);
  stem_ = add("", Stem({.out = in, .padding = options.padding, .epsilon = options.epsilon}));
  for (size_t s = 0; s < kStages.size(); ++s) {
    const Stage& stage = kStages[s];
    const int out = scaled_channels(stage.channels, options.width);
    for (int i = 0; i < scaled_repeats(stage.repeats, options.depth); ++i) {
      const float progress = static_cast<float>(blocks_.size()) / static_cast<float>(block_count);
      blocks_.push_back(
          add(fmt::format("blocks.{}.{}", s, i), MBConv({.in = in,
                                                         .out = out,
                                                         .expansion = stage.expansion,
                                                         .kernel = stage.kernel,
                                                         .stride = i == 0 ? stage.stride : 1,
                                                         .padding = options.padding,
                                                         .epsilon = options.epsilon,
                                                         .drop_rate = options.stochastic_depth * progress})));
      in = out;
    }
  }
  head_ = add("", ConvHead({.in = in, .out = channels_, .epsilon = options.epsilon}));
}

Tensor EfficientNet::through_blocks(const Tensor& images) {
  Tensor x = stem_->forward_through(*blocks_[0], images);
  for (size_t i = 1; i < blocks_.size(); ++i) x = blocks_[i](x);
  return x;
}

}  // namespace effnet
