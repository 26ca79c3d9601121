// What the fused passes keep between calls: the card, the work for its side stream, and a plan for each shape.
#pragma once

#include <any>
#include <array>
#include <map>
#include <typeindex>
#include <utility>
#include <vector>

#include "effnet/kernels/cuda/fused/side_work.h"
#include "effnet/kernels/cuda/tuning.h"
#include "effnet/kernels/fused.h"

namespace effnet::kernels::cuda::fused {

constexpr int kMostChannels = 1 << 15;  // so that an int can index any weight

// Everything that a plan depends on: an option of the planner's own, the activation, and the shape.
using PlanKey = std::array<int, 12>;

inline PlanKey key_of(const Window& w, int option, Activation activation) {
  return {option,          static_cast<int>(activation),
          w.batch,         w.height,
          w.width,         w.out_channels,
          w.kernel_height, w.stride,
          w.pad_top,       w.pad_left,
          w.out_height,    w.out_width};
}

inline PlanKey key_of(const PointwiseShape& shape, int option = 0, Activation activation = {}) {
  return {option, static_cast<int>(activation), shape.samples, shape.pixels, shape.narrow, shape.wide};
}

class Context {
 public:
  explicit Context(Gpu& card) : gpu(card), side(card) {}

  Gpu& gpu;
  SideWork side;
  // For gating_of().
  DeviceMemory ones;
  bool has_ones = false;

  // What `planner()` returns. Each lambda is asked once for each key.
  template <class Planner>
  auto plan(const PlanKey& key, const Planner& planner) {
    std::any& cached = plans_[{typeid(Planner), gpu.forced_variant, key}];
    if (!cached.has_value()) cached = planner();
    return std::any_cast<decltype(planner())>(cached);
  }

 private:
  std::map<std::tuple<std::type_index, int, PlanKey>, std::any> plans_;
};

// The first of the variants that is expected to be fast, or else the last; unless a test forces one.
template <class Variant, class IsFast>
Variant choose_variant(const Gpu& gpu, const std::vector<Variant>& variants, const IsFast& is_fast) {
  if (gpu.forced_variant >= 0) return variants[gpu.forced_variant % variants.size()];
  for (const Variant& variant : variants) {
    if (is_fast(variant)) return variant;
  }
  return variants.back();
}

}  // namespace effnet::kernels::cuda::fused
