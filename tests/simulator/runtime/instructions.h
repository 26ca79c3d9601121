// What the tensor cores and the 16-bit instructions compute, after the PTX manual, for both executors.
#pragma once

#include <array>
#include <bit>
#include <cmath>
#include <cstring>

#include "effnet/kernels/half.h"

namespace effnet::simulator {

constexpr int kLanes = 32;

// One register of a warp. As a matrix it is 8 x 8 numbers of 16 bits, row by row: lane l holds the l-th pair.
using WarpRegister = std::array<uint32_t, kLanes>;

enum class Half : uint8_t { bf16, f16 };

// The low half of `bits`.
template <Half kHalf>
float widen(uint32_t bits) {
  return kHalf == Half::bf16 ? kernels::from_bf16(bits) : kernels::from_f16(bits);
}

template <Half kHalf>
uint32_t round_pair(float low, float high) {
  if (kHalf == Half::bf16) return kernels::to_bf16(low) | uint32_t{kernels::to_bf16(high)} << 16;
  return kernels::to_f16(low) | uint32_t{kernels::to_f16(high)} << 16;
}

inline uint32_t fma_f16_pairs(uint32_t a, uint32_t b, uint32_t c) {
  constexpr auto at = widen<Half::f16>;
  return round_pair<Half::f16>(at(a) * at(b) + at(c), at(a >> 16) * at(b >> 16) + at(c >> 16));
}

inline uint32_t multiply_f16_pairs(uint32_t a, uint32_t b) {
  constexpr uint32_t kMinusZeros = 0x80008000;
  return fma_f16_pairs(a, b, kMinusZeros);
}

// As coarse as the manual allows: rounded to 11 significant bits, a relative error of up to 2^-11.
inline float approximate_tanh(float x) {
  if (!(std::fabs(x) > 0x1p-8F)) return x;
  const float decayed = std::exp(-2 * std::fabs(x)), exact = std::copysign((1 - decayed) / (1 + decayed), x);
  return std::bit_cast<float>((std::bit_cast<uint32_t>(exact) + 0x1000) & ~0x1fffU);
}

inline WarpRegister transposed(const WarpRegister& matrix) {
  const auto from = std::bit_cast<std::array<uint16_t, 64>>(matrix);
  std::array<uint16_t, 64> to;
  for (int row = 0; row < 8; ++row) {
    for (int column = 0; column < 8; ++column) to[8 * row + column] = from[8 * column + row];
  }
  return std::bit_cast<WarpRegister>(to);
}

// mma.m16n8k16: d[16][8] += a[16][16] b[16][8]. The four matrices of a go down first, and b's two are transposed.
// With a kDepth of 1 it is m16n8k8, which takes the first two and the first.
// d's registers hold floats: d[0] and d[1] the even and odd columns of the upper half, d[2] and d[3] of the lower.
template <Half kHalf, int kDepth = 2>
void multiply_matrices(const std::array<WarpRegister, 4>& a, const std::array<WarpRegister, 2>& b,
                       std::array<WarpRegister, 4>& d) {
  const auto floats_of = [](const WarpRegister& matrix) {
    const auto halves = std::bit_cast<std::array<uint16_t, 64>>(matrix);
    std::array<float, 64> floats;
    for (int i = 0; i < 64; ++i) floats[i] = widen<kHalf>(halves[i]);
    return floats;
  };
  std::array<std::array<float, 64>, kDepth> right;
  for (int depth = 0; depth < kDepth; ++depth) right[depth] = floats_of(transposed(b[depth]));
  for (int half = 0; half < 2; ++half) {
    std::array<float, 64> sums;
    for (int lane = 0; lane < kLanes; ++lane) {
      for (int odd = 0; odd < 2; ++odd) sums[2 * lane + odd] = std::bit_cast<float>(d[2 * half + odd][lane]);
    }
    for (int depth = 0; depth < kDepth; ++depth) {
      const std::array<float, 64> left = floats_of(a[half + 2 * depth]);
      for (int k = 0; k < 8; ++k) {
        for (int row = 0; row < 8; ++row) {
#pragma GCC unroll 1  // or the compiler makes no vector of it
          for (int column = 0; column < 8; ++column)
            sums[8 * row + column] += left[8 * row + k] * right[depth][8 * k + column];
        }
      }
    }
    for (int lane = 0; lane < kLanes; ++lane) {
      for (int odd = 0; odd < 2; ++odd) d[2 * half + odd][lane] = std::bit_cast<uint32_t>(sums[2 * lane + odd]);
    }
  }
}

}  // namespace effnet::simulator
