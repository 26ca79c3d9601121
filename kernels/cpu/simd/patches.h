// A full convolution as a matrix product. Each output pixel has a row, its patch: the kernel_height x kernel_width x
// channels numbers under the window. Patches repeat every pixel many times, so they exist only a strip at a time.
#pragma once

#include "effnet/kernels/cpu/simd/gemm.h"

HWY_BEFORE_NAMESPACE();
namespace effnet::kernels::cpu::HWY_NAMESPACE {

inline int64_t patch_size(const Window& window) { return int64_t{window.taps()} * window.channels; }

// Then the patches are x itself.
inline bool is_pointwise(const Window& w) {
  return w.taps() == 1 && w.stride == 1 && w.out_height == w.height && w.out_width == w.width;
}

// Writes these rows and columns of the patches into a tile of scratch memory.
void gather_patches(const Window& window, const float* x, Range rows, Range columns, Output tile);

}  // namespace effnet::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
