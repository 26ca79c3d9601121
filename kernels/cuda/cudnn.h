// Full convolutions by cuDNN, on tensor cores in TF32 where the card has them. The library is loaded when the first one
// is asked for, which no EfficientNet does.
#pragma once

#include <memory>

#include "effnet/kernels/cuda/gpu.h"
#include "effnet/kernels/plain.h"

namespace effnet::kernels::cuda {

class Cudnn {
 public:
  explicit Cudnn(Gpu& gpu);
  ~Cudnn();

  // Each returns false, with nothing done, if cuDNN was left out of the build, is not installed, or has no
  // deterministic algorithm for the shape.
  bool convolve(const Convolve& args);
  bool convolve_backward(const ConvolveBackward& args);

 private:
  class Session;
  Session* session();

  Gpu& gpu_;
  bool looked_for_library_ = false;
  std::unique_ptr<Session> session_;
};

}  // namespace effnet::kernels::cuda
