// The rival: cuDNN's forward depthwise convolution of NHWC bf16 tensors, with sums in fp32.
#pragma once

#include <memory>

#include "effnet/tensor/tensor.h"

namespace effnet::bench {

// Whether this build has cuDNN (the CMake option EFFNET_CUDNN). If not, CudnnDepthwise throws.
bool has_cudnn();

class CudnnDepthwise {
 public:
  // Times all of cuDNN's algorithms on this shape, and keeps the fastest. `weight` is fp32 [k][k][channels], on the
  // card. cuDNN pads both ends alike, so the window must do so too.
  CudnnDepthwise(const kernels::Window& window, const Tensor& weight);
  ~CudnnDepthwise();

  const kernels::Window& window() const { return window_; }
  // In the back end's stream, so a graph can record it.
  void run(const Tensor& x, Tensor& y);

 private:
  struct Plan;

  kernels::Window window_;
  std::unique_ptr<Plan> plan_;
};

}  // namespace effnet::bench
