// EfficientNet's first layer: a 3 x 3 convolution of the image at stride 2, batch norm and SiLU.
#pragma once

#include "effnet/layers/mbconv.h"

namespace effnet {

class Stem : public Module {
 public:
  struct Options {
    int out;
    Padding padding = Padding::symmetric;
    float epsilon = 1e-5F;
    Activation activation = Activation::silu;
  };

  explicit Stem(const Options& options);
  Tensor forward(const Tensor& images) override;
  // block(forward(input)). A first block has no expand layer, so in training the stem takes that layer's place, and
  // the two become one fused node.
  Tensor forward_through(MBConv& block, const Tensor& input);

  // Whether the two are of the kinds that can become one node.
  bool joins(const MBConv& block) const {
    return activation_ == block.options().activation && block.options().expansion == 1 && !block.has_skip();
  }

 private:
  Tensor forward_fused(kernels::FusedKernels& kernels, const Tensor& images);

  Activation activation_;
  Child<Conv2d> conv_;
  Child<BatchNorm> norm_;
  FoldedCopy<kernels::FoldedStem> folded_;
};

}  // namespace effnet
