// Fused-MBConv, the block of EfficientNetV2's early stages (Tan and Le, 2021):
//
//   x -> expand k x k -> norm, SiLU -> project 1x1 -> norm -> + x
//
// One full convolution takes the place of MBConv's expand and depthwise layers. That is more arithmetic, but while the
// channels are few a block waits for memory, and this one has one wide tensor where MBConv has two. "Fused" is the
// paper's word for that, and has nothing to do with fused kernels. Without expansion there is no projection either.
#pragma once

#include "effnet/layers/conv_norm.h"
#include "effnet/layers/modules/dropout.h"

namespace effnet {

class FusedMBConv : public Module {
 public:
  struct Options {
    int in, out;
    int expansion = 4;
    int kernel = 3, stride = 1;
    Padding padding = Padding::symmetric;
    float epsilon = 1e-5F;
    float drop_rate = 0;  // of stochastic depth
    Activation activation = Activation::silu;
  };

  explicit FusedMBConv(const Options& options);
  Tensor forward(const Tensor& x) override;

  const Options& options() const { return options_; }
  bool has_skip() const { return options_.stride == 1 && options_.in == options_.out; }

 private:
  Options options_;
  Child<ConvNorm> expand_, project_;
  Child<StochasticDepth> drop_path_;
};

}  // namespace effnet
