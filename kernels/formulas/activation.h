// The function that follows a batch norm. Kernels take it as a parameter, and need to know only two shapes: SiLU, and a
// clamp between two bounds, which all the others are.
#pragma once

#include "effnet/kernels/formulas/elementwise.h"

namespace effnet {

enum class Activation : uint8_t { silu, relu, relu6, none };

}  // namespace effnet

namespace effnet::kernels {

struct Bounds {
  float low, high;
};

// Of any activation but SiLU.
EFFNET_HOST_DEVICE Bounds bounds_of(Activation activation) {
  return {activation == Activation::none ? -INFINITY : 0, activation == Activation::relu6 ? 6 : INFINITY};
}

// A NaN passes.
EFFNET_HOST_DEVICE float evaluate(Activation activation, float x) {
  if (activation == Activation::silu) return silu(x);
  const Bounds bounds = bounds_of(activation);
  return x > bounds.high ? bounds.high : larger(x, bounds.low);
}

EFFNET_HOST_DEVICE float slope(Activation activation, float x) {
  if (activation == Activation::silu) return silu_slope(x);
  const Bounds bounds = bounds_of(activation);
  return x <= bounds.low || x >= bounds.high ? 0.F : 1.F;
}

}  // namespace effnet::kernels
