// The types that device code computes with, beyond C++'s and CUDA's vectors.
#pragma once

#include <cuda_runtime.h>

#include <cstdint>
#include <type_traits>

#include "effnet/kernels/view.h"

#define EFFNET_DEVICE __device__ __forceinline__

namespace effnet::kernels::cuda {

// Whether this is device code for sm_75, such as a T4's. That generation has no products of bf16, and no copies that
// run in the background. Host code asks Card::is_turing().
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 800
constexpr bool kIsTuring = true;
#else
constexpr bool kIsTuring = false;
#endif

// The 16-bit types of half.h, as they lie in memory. In registers two of them share a uint32_t, a "pair", with the
// first in the low half.
struct bf16 {
  uint16_t bits;
};
struct f16 {
  uint16_t bits;
};

// What training stores: bf16, or on Turing f16.
struct real16 {
  uint16_t bits;
};

template <class T>
constexpr bool kIsBf16 = std::is_same_v<T, bf16> || (std::is_same_v<T, real16> && !kIsTuring);

// Four 8 x 8 matrices of 16-bit numbers spread over a warp: in each, lane l holds row l / 4, columns 2 (l % 4) and the
// next.
struct Fragment {
  uint32_t pair[4];
};

// Shared memory is addressed in bytes, by 32-bit numbers.
using SharedAddress = uint32_t;

constexpr int kWarpLanes = 32;

}  // namespace effnet::kernels::cuda
