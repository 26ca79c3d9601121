// What every kernel includes: the wrapped instructions, and the few idioms that are built on them.
//
// Beside these a kernel may use plain C++, <cmath>, min and max, CUDA's vector types and its thread indices.
#pragma once

#include <bit>

#include "effnet/kernels/cuda/instructions.cuh"

namespace effnet::kernels::cuda {

// In a block of one dimension.
EFFNET_DEVICE int lane_id() { return threadIdx.x % kWarpLanes; }

// From sm_90 on, a kernel's blocks start while the previous kernel drains, so EVERY kernel must call this. Until it
// returns, a kernel must write no global memory, and may read only what its own caller knows the previous kernel not
// to write. Older results are safe, as every kernel makes these two calls in this order.
EFFNET_DEVICE void begin_dependent_work() {
  wait_for_previous_kernel();
  let_next_kernel_start();
}

// The block's shared memory as an array.
template <class T>
EFFNET_DEVICE T* shared_array() {
  return &shared<T>(shared_memory());
}

// For a number of pending groups, 0 to 2, that is known only at run time.
EFFNET_DEVICE void wait_for_copies(int pending) {
  if (pending <= 0) {
    wait_for_copies<0>();
  } else if (pending == 1) {
    wait_for_copies<1>();
  } else {
    wait_for_copies<2>();
  }
}

// The two numbers of a pair of bf16 or f16.
template <class T = bf16>
EFFNET_DEVICE float first_of(uint32_t pair) {
  return kIsBf16<T> ? float_from_bits(pair << 16) : floats_of_halves(pair).x;
}
template <class T = bf16>
EFFNET_DEVICE float second_of(uint32_t pair) {
  return kIsBf16<T> ? float_from_bits(pair & 0xffff0000U) : floats_of_halves(pair).y;
}

EFFNET_DEVICE Fragment as_fragment(uint4 pairs) { return {{pairs.x, pairs.y, pairs.z, pairs.w}}; }

// Every lane gets the same bits: the sum over the warp.
template <class T>
EFFNET_DEVICE T warp_sum(T value) {
#pragma unroll
  for (int mask = kWarpLanes / 2; mask > 0; mask /= 2) value += shuffle_xor(value, mask);
  return value;
}

// A GPU has no instruction for integer division. This multiplies by a rounded-up reciprocal instead, which is exact
// for every dividend from 0 to 2^31 - 1.
struct Divisor {
  int value, shift;
  uint32_t multiplier;

  explicit Divisor(int divisor = 1)
      : value(divisor),
        shift(31 + static_cast<int>(std::bit_width(static_cast<unsigned>(divisor - 1)))),
        multiplier(static_cast<uint32_t>(ceil_div<uint64_t>(uint64_t{1} << shift, divisor))) {}

  friend EFFNET_DEVICE int operator/(int dividend, const Divisor& by) {
    return static_cast<int>(uint64_t{static_cast<uint32_t>(dividend)} * by.multiplier >> by.shift);
  }
  friend EFFNET_DEVICE int operator%(int dividend, const Divisor& by) { return dividend - dividend / by * by.value; }
};

}  // namespace effnet::kernels::cuda
