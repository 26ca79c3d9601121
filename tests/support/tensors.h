// Comparing tensors.
#pragma once

#include <cmath>

#include "effnet/tensor/tensor.h"
#include "effnet/tests/support/support.h"

namespace effnet::testing {

// |actual - expected| / |expected| in the 2-norm. NaN if either holds one, so test it with <.
inline double relative_error(const Tensor& actual, const Tensor& expected) {
  REQUIRE(actual.shape() == expected.shape());
  const std::vector<float> a = actual.values(), b = expected.values();
  double error = 0, size = 1e-30;
  for (size_t i = 0; i < a.size(); ++i) {
    error += std::pow(double{a[i]} - b[i], 2);
    size += std::pow(double{b[i]}, 2);
  }
  return std::sqrt(error / size);
}

}  // namespace effnet::testing
