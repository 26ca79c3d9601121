// Functions of one or two numbers, their derivatives, and the walk that pairs up the elements of two tensors.
#pragma once

#include <cmath>

#include "effnet/kernels/view.h"

namespace effnet::kernels {

EFFNET_HOST_DEVICE float sigmoid(float x) { return 1 / (1 + expf(-x)); }
EFFNET_HOST_DEVICE float silu(float x) { return x * sigmoid(x); }
EFFNET_HOST_DEVICE float silu_slope(float x) {
  const float s = sigmoid(x);
  return s * (1 + x * (1 - s));
}
// log(1 + exp(x)), without overflow.
EFFNET_HOST_DEVICE float softplus(float x) { return fmaxf(x, 0) + log1pf(expf(-fabsf(x))); }
// Unlike fmaxf, this lets a NaN through, so that a fault upstream stays visible.
EFFNET_HOST_DEVICE float larger(float a, float b) { return a > b || std::isnan(a) ? a : b; }

enum class Unary : uint8_t { relu, silu, sigmoid, tanh, exp, log, sqrt, abs, relu6 };

EFFNET_HOST_DEVICE float evaluate(Unary op, float x) {
  switch (op) {
    case Unary::relu: return larger(x, 0);
    case Unary::silu: return silu(x);
    case Unary::sigmoid: return sigmoid(x);
    case Unary::tanh: return tanhf(x);
    case Unary::exp: return expf(x);
    case Unary::log: return logf(x);
    case Unary::sqrt: return sqrtf(x);
    case Unary::abs: return fabsf(x);
    case Unary::relu6: return x > 6 ? 6 : larger(x, 0);
  }
  return 0;
}

EFFNET_HOST_DEVICE float slope(Unary op, float x) {
  switch (op) {
    case Unary::relu: return x > 0 ? 1.F : 0.F;
    case Unary::silu: return silu_slope(x);
    case Unary::sigmoid: return sigmoid(x) * sigmoid(-x);
    case Unary::tanh: return 1 - tanhf(x) * tanhf(x);
    case Unary::exp: return expf(x);
    case Unary::log: return 1 / x;
    case Unary::sqrt: return 0.5F / sqrtf(x);
    case Unary::abs: return static_cast<float>(static_cast<int>(x > 0) - static_cast<int>(x < 0));
    case Unary::relu6: return x > 0 && x < 6 ? 1.F : 0.F;
  }
  return 0;
}

// `equal` gives 1 or 0.
enum class Binary : uint8_t { add, subtract, multiply, divide, max, equal };

EFFNET_HOST_DEVICE float evaluate(Binary op, float a, float b) {
  switch (op) {
    case Binary::add: return a + b;
    case Binary::subtract: return a - b;
    case Binary::multiply: return a * b;
    case Binary::divide: return a / b;
    case Binary::max: return larger(a, b);
    case Binary::equal: return a == b ? 1.F : 0.F;
  }
  return 0;
}

constexpr int kMaxRank = 6;

// Visits a box of indices in row-major order, and follows each index into two strided arrays.
// The rank is at least 1, and neighbouring axes that could be one have been merged.
struct Walk {
  int rank = 0;
  int64_t size[kMaxRank] = {}, first_stride[kMaxRank] = {}, second_stride[kMaxRank] = {};

  struct Offsets {
    int64_t first, second;
  };

  EFFNET_HOST_DEVICE int64_t count() const {
    int64_t product = 1;
    for (int axis = 0; axis < rank; ++axis) product *= size[axis];
    return product;
  }
  EFFNET_HOST_DEVICE Offsets offsets(int64_t index) const {
    Offsets at{0, 0};
    for (int axis = rank - 1; axis >= 0; --axis) {
      const int64_t position = index % size[axis];
      at.first += position * first_stride[axis];
      at.second += position * second_stride[axis];
      index /= size[axis];
    }
    return at;
  }
};

}  // namespace effnet::kernels
