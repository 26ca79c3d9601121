#include "effnet/models/backbones/resnet.h"

#include <fmt/core.h>

#include "effnet/layers/conv_norm.h"

namespace effnet {
namespace {

// timm numbers a block's layers: conv1, bn1, conv2, ...
ConvNorm numbered_unit(size_t number, ConvNorm::Options options, float epsilon) {
  options.epsilon = epsilon;
  options.conv_name = fmt::format("conv{}", number);
  options.norm_name = fmt::format("bn{}", number);
  return ConvNorm(options);
}

class ResidualBlock : public Module {
 public:
  struct Options {
    int in, out, stride;
    bool bottleneck;
    float epsilon;
  };

  explicit ResidualBlock(const Options& options) {
    const int in = options.in, out = options.out, narrow = out / 4, stride = options.stride;
    const auto then = [&](const ConvNorm::Options& unit) {
      branch_.push_back(add("", numbered_unit(branch_.size() + 1, unit, options.epsilon)));
    };
    if (options.bottleneck) {
      then({.in = in, .out = narrow});
      then({.in = narrow, .out = narrow, .kernel = 3, .stride = stride});
      then({.in = narrow, .out = out, .start_at_zero = true});
    } else {
      then({.in = in, .out = out, .kernel = 3, .stride = stride});
      then({.in = out, .out = out, .kernel = 3, .start_at_zero = true});
    }
    // Where the shape changes, x passes a 1 x 1 convolution on its way to the sum.
    if (stride == 1 && in == out) return;
    shortcut_ = add("downsample", ConvNorm({.in = in,
                                            .out = out,
                                            .stride = stride,
                                            .epsilon = options.epsilon,
                                            .activation = Activation::none,
                                            .conv_name = "0",
                                            .norm_name = "1"}));
  }

  Tensor forward(const Tensor& x) override {
    Tensor y = x;
    for (size_t i = 0; i + 1 < branch_.size(); ++i) y = branch_[i](y);
    return branch_.back()->forward(y, {.inner = shortcut_ ? shortcut_(x) : x});
  }

 private:
  std::vector<Child<ConvNorm>> branch_;
  Child<ConvNorm> shortcut_;
};

}  // namespace

ResNet::ResNet(const Options& options)
    : stem_(add("", numbered_unit(1, {.in = 3, .out = channels_, .kernel = 7, .stride = 2}, options.epsilon))),
      blocks_(add("", Sequential())) {
  for (int stage = 0; stage < 4; ++stage) {
    const int out = (options.bottleneck ? 256 : 64) << stage;
    for (int i = 0; i < options.blocks[stage]; ++i) {
      blocks_->append(ResidualBlock({.in = channels_,
                                     .out = out,
                                     .stride = stage > 0 && i == 0 ? 2 : 1,
                                     .bottleneck = options.bottleneck,
                                     .epsilon = options.epsilon}),
                      fmt::format("layer{}.{}", stage + 1, i));
      channels_ = out;
    }
  }
}

std::vector<Module*> ResNet::blocks() {
  std::vector<Module*> all = blocks_->steps_with_parameters();
  all.insert(all.begin(), stem_.get());
  return all;
}

Tensor ResNet::stored_maps(const Tensor& images) {
  return blocks_(max_pool(stem_(images), {.kernel = 3, .stride = 2}));
}

}  // namespace effnet
