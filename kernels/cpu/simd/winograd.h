// 3 x 3 convolution with a quarter of the multiplications, after Winograd (Lavin and Gray, 2015).
//
// Convolving is multiplying polynomials, and a product of degree 5 is known from its values at 6 points. So in one
// dimension, 4 outputs of a filter g over 6 inputs d take 6 multiplications instead of 12. In two, a tile of 4 x 4
// takes 36 instead of 144:
//
//   y = A^T [(G g G^T) * (B^T d B)] A,    with * between equal places
//
// The sum over input channels happens inside the brackets, so each of the 36 places is one matrix product, of
// [tiles][inputs] with [inputs][outputs]. The transforms cost little beside those, but they round: the result is off by
// about 2e-6 of its norm, several times as much as a direct sum.
#pragma once

#include "effnet/kernels/cpu/simd/gemm.h"
#include "effnet/kernels/plain.h"

HWY_BEFORE_NAMESPACE();
namespace effnet::kernels::cpu::HWY_NAMESPACE::winograd {

// 3 x 3 at stride 1, with multiples of 8 channels.
bool accepts(const Window& window);
// Whether it also has pixels enough to pay for transforming the weights.
bool pays(const Window& window);

// G g G^T: a matrix for each of the 36 places.
struct Weights {
  const float* data;
  int64_t inputs, outputs;

  static int64_t size(int64_t inputs, int64_t outputs);
  Packed at(int64_t place) const;
};

// Of the weight of a convolution, into Weights::size() floats.
Weights transform_weights(const Window& window, const float* weight, float* memory, Workspace& workspace);

// y = activation(convolution + bias + inner_skip) + outer_skip. The bias and the skips may be null.
struct Convolution {
  Window window;
  const float* x;
  Weights weights;
  float* y;
  const float *bias = nullptr, *inner_skip = nullptr, *outer_skip = nullptr;
  Activation activation = Activation::none;
};

void convolve(const Convolution& args, Workspace& workspace);

void convolve(const Convolve& args, Workspace& workspace);
void convolve_backward(const ConvolveBackward& args, Workspace& workspace);

}  // namespace effnet::kernels::cpu::HWY_NAMESPACE::winograd
HWY_AFTER_NAMESPACE();
