#include "effnet/kernels/half.h"

#include <algorithm>
#include <bit>
#include <cmath>

namespace effnet::kernels {

uint16_t to_bf16(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  if (std::isnan(value)) return 0x7fc0;
  return (bits + 0x7fff + ((bits >> 16) & 1)) >> 16;
}

float from_bf16(uint16_t bits) { return std::bit_cast<float>(uint32_t{bits} << 16); }

// Scaling by 2^-112 lines f16's exponent up with fp32's, subnormal numbers apart.
uint16_t to_f16(float value) {
  const uint32_t sign = (std::bit_cast<uint32_t>(value) >> 16) & 0x8000;
  const float magnitude = std::fabs(value);
  if (std::isnan(value)) return 0x7e00;
  if (magnitude < 0x1p-14F) return sign | static_cast<uint32_t>(std::nearbyint(magnitude * 0x1p24F));
  const auto bits = std::bit_cast<uint32_t>(magnitude * 0x1p-112F);
  return sign | std::min<uint32_t>((bits + 0xfff + ((bits >> 13) & 1)) >> 13, 0x7c00);
}

float from_f16(uint16_t bits) {
  const uint32_t rest = bits & 0x7fff;
  float magnitude = static_cast<float>(rest) * 0x1p-24F;
  if (rest >= 0x0400) magnitude = std::bit_cast<float>(rest << 13) * 0x1p112F;
  if (rest >= 0x7c00) magnitude = rest == 0x7c00 ? INFINITY : NAN;
  return (bits & 0x8000) != 0 ? -magnitude : magnitude;
}

}  // namespace effnet::kernels
