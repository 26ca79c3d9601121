#include "effnet/models/backbones/inception_blocks.h"

#include <fmt/core.h>

#include "effnet/layers/ops/pool.h"

namespace effnet::inception {
namespace {

// A branch of one layer has no numbers. Those with dots count from 0, and count the pooling too.
std::string layer_name(const Branch& branch, size_t index, Numbering numbering) {
  const size_t pools = numbering == Numbering::dot && branch.pooling != Pooling::none ? 1 : 0;
  if (pools + branch.path.size() + branch.fork.size() == 1) return branch.name;
  if (numbering == Numbering::dot) return fmt::format("{}.{}", branch.name, pools + index);
  return fmt::format("{}_{}", branch.name, index + 1);
}

}  // namespace

Tensor pool(const Tensor& x, Pooling pooling) {
  if (pooling == Pooling::none) return x;
  if (pooling == Pooling::max) return max_pool(x, {.kernel = 3, .stride = 2, .padding = Padding::none});
  return average_pool(x, {.kernel = 3}, /*count_padding=*/pooling == Pooling::average_with_padding);
}

Mixed::Mixed(const Options& options) {
  for (const Branch& branch : options.branches) {
    Layers layers{branch.pooling};
    int in = options.in;
    const auto add_unit = [&](const std::string& name, const Filters& filters) {
      const Padding padding = filters.stride == 1 ? Padding::symmetric : Padding::none;
      return add(name, ConvNorm({in, filters.count, filters.kernel, filters.stride, padding, options.epsilon}));
    };
    for (const Filters& filters : branch.path) {
      layers.path.push_back(add_unit(layer_name(branch, layers.path.size(), options.numbering), filters));
      in = filters.count;
    }
    for (char letter = 'a'; const Filters& filters : branch.fork) {
      layers.fork.push_back(add_unit(layer_name(branch, layers.path.size(), options.numbering) + letter++, filters));
      channels_ += filters.count;
    }
    if (branch.fork.empty()) channels_ += in;
    branches_.push_back(std::move(layers));
  }
}

Tensor Mixed::forward(const Tensor& x) {
  std::vector<Tensor> ends;
  for (const Layers& branch : branches_) {
    Tensor y = pool(x, branch.pooling);
    for (const Child<ConvNorm>& unit : branch.path) y = unit(y);
    for (const Child<ConvNorm>& unit : branch.fork) ends.push_back(unit(y));
    if (branch.fork.empty()) ends.push_back(y);
  }
  return concatenate(ends, /*axis=*/3);
}

Residual::Residual(const Options& options)
    : mixed_(add("", Mixed(options.mixed))),
      restore_(add("", ConvNorm({.in = mixed_->channels(),
                                 .out = options.mixed.in,
                                 .activation = options.relu ? Activation::relu : Activation::none,
                                 .conv_name = "conv2d",
                                 .fixed_scale = options.scale}))) {}

Tensor Residual::forward(const Tensor& x) { return restore_->forward(mixed_(x), {.inner = x}); }

}  // namespace effnet::inception
