// The types that device code computes with, beyond C++'s and CUDA's vectors.
#pragma once

#include <cuda_runtime.h>

#include <cstdint>

#include "effnet/kernels/view.h"

#define EFFNET_DEVICE __device__ __forceinline__

namespace effnet::kernels::cuda {

// The 16-bit types of half.h, as they lie in memory. In registers two of them share a uint32_t, a "pair", with the
// first in the low half.
struct bf16 {
  uint16_t bits;
};
struct f16 {
  uint16_t bits;
};

// Four 8 x 8 matrices of 16-bit numbers spread over a warp: in each, lane l holds row l / 4, columns 2 (l % 4) and the
// next.
struct Fragment {
  uint32_t pair[4];
};

// Shared memory is addressed in bytes, by 32-bit numbers.
using SharedAddress = uint32_t;

constexpr int kWarpLanes = 32;

}  // namespace effnet::kernels::cuda
