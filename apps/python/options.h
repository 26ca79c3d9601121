// The options of layers and ops, as Python spells them.
#pragma once

#include <fmt/core.h>

#include <array>

#include "effnet/apps/python/bindings.h"
#include "effnet/apps/study/recipe/choice.h"
#include "effnet/kernels/platform/error.h"
#include "effnet/layers/ops/ops.h"
#include "effnet/layers/ops/window.h"

namespace effnet::python {

// 3, or (1, 7) for height and width.
using KernelArgument = std::variant<int, std::pair<int, int>>;

// Kernels multiply these in 32 bits.
inline int within(const char* name, int value, int most) {
  if (value >= 1 && value <= most) return value;
  throw UsageError(fmt::format("{} must be from 1 to {}, not {}", name, most, value));
}
inline int checked_side(const char* name, int value) { return within(name, value, 1024); }
inline int checked_channels(int value) { return within("a number of channels", value, 1 << 20); }

inline float checked_epsilon(float value) {
  if (value > 0 && value <= 1) return value;
  throw UsageError(fmt::format("epsilon must be above 0 and at most 1, not {}", value));
}

inline KernelSize kernel_of(const KernelArgument& kernel) {
  const int* side = std::get_if<int>(&kernel);
  const std::pair<int, int> sides = side != nullptr ? std::pair(*side, *side) : std::get<1>(kernel);
  return {checked_side("kernel", sides.first), checked_side("kernel", sides.second)};
}

inline Padding padding_named(const std::string& name) {
  constexpr std::array<std::string_view, 3> kNames{"symmetric", "same", "none"};
  return static_cast<Padding>(place_of_word("padding", name, kNames));
}

inline Sliding sliding_of(const KernelArgument& kernel, int stride, const std::string& padding) {
  return {kernel_of(kernel), checked_side("stride", stride), padding_named(padding)};
}

inline Activation activation_named(const std::string& name) {
  constexpr std::array<std::string_view, 3> kNames{"silu", "relu", "relu6"};
  return std::array{Activation::silu, Activation::relu, Activation::relu6}[place_of_word("activation", name, kNames)];
}

}  // namespace effnet::python
