// Convolutions of NHWC tensors.
//
// A full k x k convolution mixes pixels and channels at once, for k^2 in out multiply-adds a pixel. EfficientNet splits
// the two jobs: a depthwise convolution mixes only pixels (k^2 channels), and a 1 x 1 one only channels (in out).
#pragma once

#include "effnet/kernels/plain.h"
#include "effnet/layers/modules/module.h"
#include "effnet/layers/ops/window.h"

namespace effnet {

// weight is [out][kernel height][kernel width][in]. With Arithmetic::fast, an x in the 16 bits that its card trains in
// stays in them, and meets rounded weights.
Tensor conv2d(const Tensor& x, const Tensor& weight, int stride = 1, Padding padding = Padding::symmetric,
              kernels::Arithmetic arithmetic = kernels::Arithmetic::exact);
// weight is [kernel height][kernel width][channels].
Tensor depthwise_conv2d(const Tensor& x, const Tensor& weight, int stride = 1, Padding padding = Padding::symmetric);

class Conv2d : public Module {
 public:
  struct Options {
    int in, out;
    KernelSize kernel = 1;
    int stride = 1;
    Padding padding = Padding::symmetric;
    bool bias = false;  // of no use before a batch norm
  };

  explicit Conv2d(const Options& options);
  Tensor forward(const Tensor& x) override;

  const Options& options() const { return options_; }
  const Tensor& weight() const { return weight_; }
  const Tensor& bias() const { return bias_; }
  kernels::Window window(const Shape& input) const;

 private:
  Options options_;
  Tensor weight_, bias_;
};

class DepthwiseConv2d : public Module {
 public:
  struct Options {
    int channels;
    KernelSize kernel = 3;
    int stride = 1;
    Padding padding = Padding::symmetric;
  };

  explicit DepthwiseConv2d(const Options& options);
  Tensor forward(const Tensor& x) override;

  const Options& options() const { return options_; }
  const Tensor& weight() const { return weight_; }
  kernels::Window window(const Shape& input) const;

 private:
  Options options_;
  Tensor weight_;
};

}  // namespace effnet
