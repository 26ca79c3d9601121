// Seeded random numbers on the host. They are the same on every platform, which <random>'s distributions are not.
#pragma once

#include <cmath>
#include <cstdint>
#include <numbers>
#include <utility>

#include "effnet/kernels/formulas/random.h"

namespace effnet {

class Random {
 public:
  explicit Random(uint64_t seed) : key_(kernels::random_bits(0, seed)) {}

  // An independent stream that depends only on the seed and on `name`: Random(seed).fork(epoch).fork(sample).
  Random fork(uint64_t name) const { return Random(kernels::random_bits(~key_, name)); }

  uint64_t bits() { return kernels::random_bits(key_, drawn_++); }
  // In [0, 1).
  double uniform() { return static_cast<double>(bits() >> 11) * 0x1p-53; }
  double uniform(double low, double high) { return low + (high - low) * uniform(); }
  bool chance(double probability) { return uniform() < probability; }
  // In [0, count).
  int64_t below(int64_t count) { return static_cast<int64_t>(bits() % static_cast<uint64_t>(count)); }
  // With mean 0 and deviation 1, by Box and Muller's method.
  double normal() {
    const double radius = std::sqrt(-2 * std::log(1 - uniform()));
    return radius * std::cos(2 * std::numbers::pi * uniform());
  }

  template <class Sequence>
  void shuffle(Sequence& items) {
    for (auto i = static_cast<int64_t>(items.size()); i > 1; --i) std::swap(items[i - 1], items[below(i)]);
  }

 private:
  uint64_t key_, drawn_ = 0;
};

}  // namespace effnet
