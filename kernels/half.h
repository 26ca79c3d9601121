// The two 16-bit floating-point types, on the host.
//
//   bf16   fp32's upper half: 8 bits of exponent and 7 of fraction. Any magnitude, coarsely.
//   f16    5 bits of exponent and 10 of fraction. Eight times finer, but nothing past 65,504.
//
// Highway 1.0's conversions will not do. They truncate where a GPU rounds, always to bf16 and without F16C to f16, and
// without F16C they take f16's infinity and NaN for finite numbers.
#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>

namespace effnet::kernels {

// This and to_f16() round to the nearest, and to even on a tie.
inline uint16_t to_bf16(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  if (std::isnan(value)) return 0x7fc0;
  return (bits + 0x7fff + ((bits >> 16) & 1)) >> 16;
}

inline float from_bf16(uint16_t bits) { return std::bit_cast<float>(uint32_t{bits} << 16); }

// Scaling by 2^-112 lines f16's exponent up with fp32's, subnormal numbers apart.
inline uint16_t to_f16(float value) {
  const uint32_t sign = (std::bit_cast<uint32_t>(value) >> 16) & 0x8000;
  const float magnitude = std::fabs(value);
  if (std::isnan(value)) return 0x7e00;
  if (magnitude < 0x1p-14F) return sign | static_cast<uint32_t>(std::nearbyint(magnitude * 0x1p24F));
  const auto bits = std::bit_cast<uint32_t>(magnitude * 0x1p-112F);
  return sign | std::min<uint32_t>((bits + 0xfff + ((bits >> 13) & 1)) >> 13, 0x7c00);
}

inline float from_f16(uint16_t bits) {
  const uint32_t rest = bits & 0x7fff;
  float magnitude = static_cast<float>(rest) * 0x1p-24F;
  if (rest >= 0x0400) magnitude = std::bit_cast<float>(rest << 13) * 0x1p112F;
  if (rest >= 0x7c00) magnitude = rest == 0x7c00 ? INFINITY : NAN;
  return (bits & 0x8000) != 0 ? -magnitude : magnitude;
}

}  // namespace effnet::kernels
