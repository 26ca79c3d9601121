// What the lessons share: each prints its claims, checks them, and fails if one is false.
#pragma once

#include <cmath>
#include <cstdio>

#include "effnet/layers/ops/ops.h"

namespace effnet::lessons {

class Claims {
 public:
  void check(bool is_true, const char* claim) {
    std::printf("[%s] %s\n", is_true ? "true" : "FALSE", claim);
    all_true_ = all_true_ && is_true;
  }
  int exit_status() const { return all_true_ ? 0 : 1; }

 private:
  bool all_true_ = true;
};

inline float norm(const Tensor& x) { return std::sqrt(sum(x * x).item()); }

// Whether they differ by less than this share of the second. Never true of a NaN.
inline bool agree(const Tensor& a, const Tensor& b, float tolerance = 1e-4F) {
  return a.shape() == b.shape() && norm(a - b) <= tolerance * norm(b);
}

}  // namespace effnet::lessons
