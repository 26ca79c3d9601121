// The two shapes of formulas/activation.h, as the 16-bit kernels compute them. A kernel takes one as a template
// parameter, so that its loops hold no choice, and makes it from bounds_of(activation) and a value.
//
// That value is h = z / 2, which SiLU wants. Callers fold the half into batch norm's scale and shift, or into weights.
// An infinite h gives an infinity or NaN, so an overflow of fp16 reaches the logits.
#pragma once

#include "effnet/kernels/cuda/hardware.cuh"
#include "effnet/kernels/formulas/activation.h"

namespace effnet::kernels::cuda {

// From a single special-function instruction, as sigmoid(z) = (1 + tanh h) / 2.
struct Silu {
  float h, tanh;

  EFFNET_DEVICE Silu(Bounds /*none*/, float half_z) : h(half_z), tanh(fast_tanh(half_z)) {}
  EFFNET_DEVICE float value() const { return h * tanh + h; }
  // 2 slope() - 1
  EFFNET_DEVICE float centred_slope() const { return h * (1 - tanh * tanh) + tanh; }
  // The cheaper form if value() is needed too.
  EFFNET_DEVICE float slope() const {
    const float sigmoid = 0.5F * tanh + 0.5F;
    return value() * (1 - sigmoid) + sigmoid;
  }
};

struct Clamp {
  float z;
  Bounds bounds;

  EFFNET_DEVICE Clamp(Bounds between, float half_z) : z(2 * half_z), bounds(between) {}
  // The first term is 0 unless z is infinite or NaN, which the bounds would hide.
  EFFNET_DEVICE float value() const { return 0 * z + fminf(fmaxf(z, bounds.low), bounds.high); }
  EFFNET_DEVICE float centred_slope() const { return is_open() ? 1 : -1; }
  EFFNET_DEVICE float slope() const { return is_open() ? 1 : 0; }
  EFFNET_DEVICE bool is_open() const { return z > bounds.low && z < bounds.high; }
};

// Whether the activation's shape is Clamp.
EFFNET_HOST_DEVICE bool clamps(Activation activation) { return activation != Activation::silu; }

// Most networks use SiLU, so it alone gets the variants of a kernel that suit only a few layers.
template <class Act>
constexpr bool kGetsAllVariants = std::is_same_v<Act, Silu>;

}  // namespace effnet::kernels::cuda
