// Full convolutions by cuDNN, in NHWC: 16-bit ones on tensor cores, and fp32 ones in true fp32. The library is loaded
// when the first one is asked for, which B0 to B7 never do.
#pragma once

#include <memory>

#include "effnet/kernels/cuda/gpu.h"
#include "effnet/kernels/view.h"

namespace effnet::kernels::cuda {

enum class ConvolutionPass : uint8_t { forward, input_gradient, weight_gradient };

class Cudnn {
 public:
  explicit Cudnn(Gpu& gpu);
  ~Cudnn();

  // A pass reads two of the tensors and overwrites the third; going backward, that and y are gradients. It takes from
  // the card's scratch memory, which the caller has reset.
  //
  // Returns false, with nothing done, if cuDNN was left out of the build, is not installed, or has no fit engine.
  bool convolve(ConvolutionPass pass, const Window& window, ConstView x, ConstView weight, ConstView y);

 private:
  class Session;

  Gpu& gpu_;
  bool looked_for_library_ = false;
  std::unique_ptr<Session> session_;
};

}  // namespace effnet::kernels::cuda
