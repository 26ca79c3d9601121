#include "effnet/models/backbones/efficientnet.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "effnet/kernels/platform/error.h"
#include "effnet/layers/fused_mbconv.h"

namespace effnet {
namespace {

// The nearest multiple of 8, unless that loses too much.
int scaled_channels(const Family& family, int channels, double width) {
  const double exact = channels * width;
  const int nearest = std::max(8, static_cast<int>(exact + 4) / 8 * 8);
  return nearest < family.least_share * exact ? nearest + 8 : nearest;
}

// Of the stem or the head.
int end_channels(const EfficientNet::Options& options, int channels) {
  return scaled_channels(options.family, channels, options.family.scales_ends ? options.width : 1);
}

int scaled_repeats(const Family& family, size_t stage, double depth) {
  const bool is_fixed = !family.scales_ends && (stage == 0 || stage + 1 == family.stages.size());
  return static_cast<int>(std::ceil(family.stages[stage].repeats * (is_fixed ? 1 : depth)));
}

void validate(const Family& family) {
  if (family.stages.empty()) throw UsageError("a family needs at least one stage");
  for (const Family::Stage& stage : family.stages) {
    if (std::min({stage.expansion, stage.channels, stage.repeats, stage.kernel, stage.stride}) < 1 ||
        stage.kernel % 2 == 0)
      throw UsageError(
          "a stage's expansion, channels, repeats, kernel and stride must be at least 1, and its kernel odd");
    if (stage.fused && stage.squeeze_ratio != 0)
      throw UsageError("Fused-MBConv has no squeeze-excite. Give a fused stage a squeeze_ratio of 0");
  }
}

std::shared_ptr<Module> make_block(const MBConv::Options& block, bool fused) {
  if (!fused) return std::make_shared<MBConv>(block);
  return std::make_shared<FusedMBConv>(FusedMBConv::Options{block.in, block.out, block.expansion, block.kernel,
                                                            block.stride, block.padding, block.epsilon, block.drop_rate,
                                                            block.activation});
}

}  // namespace

Scaling compound_scaling(double phi) {
  return {.width = std::pow(1.1, phi),
          .depth = std::pow(1.2, phi),
          .size = static_cast<int>(std::lround(224 * std::pow(1.15, phi)))};
}

EfficientNet::EfficientNet(const Options& options) : channels_(end_channels(options, options.family.head_channels)) {
  if (!(options.width > 0 && options.depth > 0)) {
    throw UsageError(fmt::format("width and depth must be above 0, not {} and {}", options.width, options.depth));
  }
  const Family& family = options.family;
  validate(family);
  int block_count = 0;
  for (size_t s = 0; s < family.stages.size(); ++s) block_count += scaled_repeats(family, s, options.depth);

  int in = end_channels(options, family.stem_channels);
  stem_ = add(
      "", Stem({.out = in, .padding = options.padding, .epsilon = options.epsilon, .activation = family.activation}));
  for (size_t s = 0; s < family.stages.size(); ++s) {
    const Family::Stage& stage = family.stages[s];
    const int out = scaled_channels(family, stage.channels, options.width);
    for (int i = 0; i < scaled_repeats(family, s, options.depth); ++i) {
      const float progress = static_cast<float>(blocks_.size()) / static_cast<float>(block_count);
      const MBConv::Options block{.in = in,
                                  .out = out,
                                  .expansion = stage.expansion,
                                  .kernel = stage.kernel,
                                  .stride = i == 0 ? stage.stride : 1,
                                  .padding = options.padding,
                                  .epsilon = options.epsilon,
                                  .drop_rate = options.stochastic_depth * progress,
                                  .activation = stage.activation,
                                  .squeeze_ratio = stage.squeeze_ratio};
      blocks_.push_back(add(fmt::format("blocks.{}.{}", s, i), make_block(block, stage.fused)));
      in = out;
    }
    stride_ *= stage.stride;
  }
  head_ = add("", ConvHead({.in = in, .out = channels_, .epsilon = options.epsilon, .activation = family.activation}));
}

std::vector<Module*> EfficientNet::blocks() {
  std::vector<Module*> all{stem_.get()};
  for (const Child<Module>& block : blocks_) all.push_back(block.get());
  all.push_back(head_.get());
  return all;
}

Tensor EfficientNet::through_blocks(const Tensor& images) {
  auto* const first = dynamic_cast<MBConv*>(blocks_[0].get());
  Tensor x = first != nullptr ? stem_->forward_through(*first, images) : blocks_[0](stem_(images));
  for (size_t i = 1; i < blocks_.size(); ++i) x = blocks_[i](x);
  return x;
}

}  // namespace effnet
