// EfficientNet's last layer before the classifier: a wide 1 x 1 convolution, batch norm and SiLU.
#pragma once

#include "effnet/layers/conv_norm.h"

namespace effnet {

class ConvHead : public ConvNorm {
 public:
  struct Options {
    int in, out;
    float epsilon = 1e-5F;
    Activation activation = Activation::silu;
  };

  explicit ConvHead(const Options& options);
  Tensor forward(const Tensor& x) override;
  // global_average_pool(forward(x)), without storing the feature maps: folded or fused, as in fusion.h.
  Tensor pooled(const Tensor& x);

 private:
  Tensor pooled_fused(kernels::FusedKernels& kernels, const Tensor& input);

  FoldedCopy<kernels::FoldedHead> folded_head_;
};

}  // namespace effnet
