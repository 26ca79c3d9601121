// The mobile inverted bottleneck, EfficientNet's building block:
//
//   x -> expand 1x1 -> norm, SiLU -> depthwise k x k -> norm, SiLU -> squeeze-excite -> project 1x1 -> norm -> + x
//
// "Inverted", because the block is wide inside and narrow at its ends: the cheap depthwise convolution gets many
// channels, while what passes from block to block is small. x is added only where the shape does not change.
// Its relatives, such as EfficientNet-Lite's block, have another activation or no squeeze-excite.
#pragma once

#include "effnet/layers/fused/fusion.h"
#include "effnet/layers/modules/batch_norm.h"
#include "effnet/layers/modules/convolution.h"
#include "effnet/layers/modules/dropout.h"
#include "effnet/layers/modules/squeeze_excite.h"

namespace effnet {

class MBConv : public Module {
 public:
  struct Options {
    int in, out;
    int expansion = 6;  // 1 leaves the expand layer out
    int kernel = 3, stride = 1;
    Padding padding = Padding::symmetric;
    float epsilon = 1e-5F;
    float drop_rate = 0;  // of stochastic depth
    Activation activation = Activation::silu;
    double squeeze_ratio = 0.25;  // squeeze-excite's hidden values for each channel of the input; 0 leaves it out
  };

  explicit MBConv(const Options& options);
  // Folded, fused or unfused: see fusion.h. On a GPU the first two give a 16-bit tensor.
  Tensor forward(const Tensor& x) override;
  Tensor forward_unfused(const Tensor& x);

  const Options& options() const { return options_; }
  bool has_skip() const { return options_.stride == 1 && options_.in == options_.out; }
  kernels::BlockShape shape_for(const Shape& input) const;

 private:
  friend class FusedBlock;

  Tensor forward_fused(kernels::FusedKernels& kernels, const kernels::BlockShape& shape, const Tensor& input);
  Tensor forward_folded(kernels::FoldedKernels& kernels, const kernels::BlockShape& shape, const Tensor& input);

  Options options_;
  Child<Conv2d> expand_, project_;
  Child<DepthwiseConv2d> depthwise_;
  Child<BatchNorm> expand_norm_, depthwise_norm_, project_norm_;
  Child<SqueezeExcite> squeeze_excite_;
  Child<StochasticDepth> drop_path_;
  FoldedCopy<kernels::FoldedBlock> folded_;
};

}  // namespace effnet
