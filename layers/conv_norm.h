// The unit that ResNets and Inception networks are made of:
//
//   y = ReLU(batch_norm(convolution(x)) + skip),    where the skip and the ReLU may each be left out
#pragma once

#include "effnet/layers/batch_norm.h"
#include "effnet/layers/convolution.h"

namespace effnet {

class ConvNorm : public Module {
 public:
  struct Options {
    int in, out;
    KernelSize kernel = 1;
    int stride = 1;
    Padding padding = Padding::symmetric;
    float epsilon = 1e-5F;
    bool relu = true;
    bool start_at_zero = false;  // gamma does, so that a new residual block begins as the identity
    std::string conv_name = "conv", norm_name = "bn";
  };

  explicit ConvNorm(const Options& options);
  Tensor forward(const Tensor& x) override { return forward(x, {}); }
  // `skip` has the output's shape, or is not there.
  Tensor forward(const Tensor& x, const Tensor& skip);

 private:
  bool relu_;
  Child<Conv2d> conv_;
  Child<BatchNorm> norm_;
};

}  // namespace effnet
