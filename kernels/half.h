// The two 16-bit floating-point types, on the host.
//
//   bf16   fp32's upper half: 8 bits of exponent and 7 of fraction. Any magnitude, coarsely.
//   f16    5 bits of exponent and 10 of fraction. Eight times finer, but nothing past 65,504.
#pragma once

#include <cstdint>

namespace effnet::kernels {

// Both round to the nearest, and to even on a tie.
uint16_t to_bf16(float value);
uint16_t to_f16(float value);

float from_bf16(uint16_t bits);
float from_f16(uint16_t bits);

}  // namespace effnet::kernels
