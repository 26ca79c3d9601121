// The activations on a vector. Sigmoid and SiLU take one division and no call to exp.
//
//   exp(-x) = 2^n 2^f,   where n is the integer nearest to -x log2(e), and so |f| <= 1/2
//   2^f = P(f) / P(-f),  with P(f) = f^2 + b f + a, to within 4.6e-7 of its value
//   sigmoid(x) = 1 / (1 + exp(-x)) = P(-f) / (P(-f) + 2^n P(f))
//
// A ratio of quadratics is as exact as a polynomial of degree five, and its division is the one that sigmoid needs
// anyway. a and b minimise the largest relative error; they are close to Pade's 12 / ln(2)^2 and 6 / ln(2).
#pragma once

#include "effnet/kernels/cpu/simd/vector.h"
#include "effnet/kernels/formulas/activation.h"

HWY_BEFORE_NAMESPACE();
namespace effnet::kernels::cpu::HWY_NAMESPACE {

// A NaN passes.
HWY_INLINE Vector relu(Vector x) { return IfThenZeroElse(x < zero(), x); }

// A NaN may be lost here, so callers let x itself reach their result.
HWY_INLINE Vector sigmoid_of_number(Vector x) {
  // Between these n fits an exponent. At the lower one 2^n P(f) overflows, which makes the result exactly 0.
  constexpr float kLowest = -88, kHighest = 80;
  constexpr float kA = 25.0391067F, kB = 8.67783884F, kLog2E = 1.44269504F;
  // Adding 1.5 * 2^23 rounds to an integer and leaves it in the lowest bits, with the 127 that an exponent needs.
  constexpr float kRounder = 0x1.8p23F + 127;

  x = Min(Max(x, splat(kLowest)), splat(kHighest));
  const Vector rounded = NegMulAdd(x, splat(kLog2E), splat(kRounder));
  const Vector f = NegMulAdd(x, splat(kLog2E), splat(kRounder) - rounded);
  const Vector power = BitCast(Floats{}, hn::ShiftLeft<23>(BitCast(hn::RebindToSigned<Floats>{}, rounded)));
  const Vector even = MulAdd(f, f, splat(kA));
  const Vector above = MulAdd(f, splat(kB), even), below = NegMulAdd(f, splat(kB), even);
  return below / MulAdd(power, above, below);
}

HWY_INLINE Vector sigmoid(Vector x) { return IfThenElse(IsNaN(x), x, sigmoid_of_number(x)); }
HWY_INLINE Vector silu(Vector x) { return x * sigmoid_of_number(x); }

struct Activated {
  Vector value, slope;
};

// With s = sigmoid(x), SiLU' = s + SiLU (1 - s).
HWY_INLINE Activated silu_with_slope(Vector x) {
  const Vector s = sigmoid_of_number(x), value = x * s;
  return {value, MulAdd(value, splat(1) - s, s)};
}

// The two shapes of formulas/activation.h.
struct Silu {
  HWY_INLINE Vector operator()(Vector x) const { return silu(x); }
  HWY_INLINE Activated with_slope(Vector x) const { return silu_with_slope(x); }
};

struct Clamp {
  Bounds bounds;

  // A NaN passes.
  HWY_INLINE Vector operator()(Vector x) const {
    const Vector low = splat(bounds.low), high = splat(bounds.high);
    return IfThenElse(x < low, low, IfThenElse(x > high, high, x));
  }
  HWY_INLINE Activated with_slope(Vector x) const {
    return {(*this)(x), IfThenElseZero(x > splat(bounds.low), IfThenElseZero(x < splat(bounds.high), splat(1)))};
  }
};

// Calls run(Silu or Clamp), so that a loop is compiled for each and does not choose at every vector.
template <class Run>
HWY_INLINE void with_activation(Activation activation, const Run& run) {
  if (activation == Activation::silu) return run(Silu{});
  run(Clamp{bounds_of(activation)});
}

// for_each_vector() for loops that activate: calls visit(first column, lanes, Silu or Clamp).
template <int64_t kMultiple = kChannelMultiple, class Visit>
HWY_INLINE void for_each_vector(Activation activation, Range columns, Visit visit) {
  with_activation(activation, [&](auto activate) {
    for_each_vector<kMultiple>(columns, [=](int64_t c, auto lanes) { visit(c, lanes, activate); });
  });
}

}  // namespace effnet::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
