// The unit that ResNets, Inception networks and Fused-MBConv blocks are made of:
//
//   y = keep activation(batch_norm(convolution(x)) + inner skip) + outer skip
//
// It runs in the three ways of fusion.h. Fused, it is two nodes: a convolution that may round more for speed
// (Arithmetic::fast), and all the rest, which keeps only the convolution's raw output. On a card, fused and folded
// units store 16 bits. If it is kept to Precision::fp32 the convolution is exact, and the rest stays fused.
#pragma once

#include "effnet/layers/fused/fusion.h"
#include "effnet/layers/modules/batch_norm.h"
#include "effnet/layers/modules/convolution.h"

namespace effnet {

class ConvNorm : public Module {
 public:
  struct Options {
    int in, out;
    KernelSize kernel = 1;
    int stride = 1;
    Padding padding = Padding::symmetric;
    float epsilon = 1e-5F;
    Activation activation = Activation::relu;
    bool start_at_zero = false;  // gamma does, so that a new residual block begins as the identity
    std::string conv_name = "conv", norm_name = "bn";
    // If set there is no batch norm. In its place the convolution has a bias, and is then multiplied by this.
    std::optional<float> fixed_scale;
  };

  // Any of these may be left out.
  struct Skips {
    Tensor inner, outer;  // of the output's shape
    Tensor keep;          // stochastic depth's factor for each sample
  };

  explicit ConvNorm(const Options& options);
  Tensor forward(const Tensor& x) override { return forward(x, {}); }
  Tensor forward(const Tensor& x, const Skips& given);

 protected:
  Activation activation_;
  Child<Conv2d> conv_;
  Child<BatchNorm> norm_;

 private:
  Tensor finish_unfused(const Tensor& raw, const Skips& skips) const;
  Tensor finish_fused(const Tensor& raw, const Skips& skips, DType type) const;
  WeightAndBias folded_weights() const;
  Tensor forward_folded(const kernels::Window& window, const Tensor& x, const Skips& skips);

  float scale_;
  FoldedCopy<kernels::FoldedConvolution> folded_;
};

}  // namespace effnet
