// Distances between all rows of two matrices, for the classifiers that compare examples with each other.
#pragma once

#include <algorithm>

#include "effnet/layers/ops/ops.h"
#include "effnet/tensor/parallel.h"

namespace effnet::classical {

// |a - b|^2 = |a|^2 + |b|^2 - 2 a.b, which makes nearly all the work one matrix product: [rows of a][rows of b].
inline Tensor squared_distances(const Tensor& a, const Tensor& b) {
  const Tensor lengths_a = sum(a * a, {.axes = {1}, .keep = true}), lengths_b = sum(b * b, {{1}});
  Tensor distances = matmul(a, b, {.b = true});
  const int64_t rows = a.size(0), columns = b.size(0);
  const float *of_a = lengths_a.data(), *of_b = lengths_b.data();
  float* d = distances.mutable_data();
  for_each_item(rows, [&](int64_t i) {
    float* row = d + i * columns;
    for (int64_t j = 0; j < columns; ++j) row[j] = std::max(0.F, of_a[i] + of_b[j] - 2 * row[j]);
  });
  return distances;
}

// exp(-gamma |a - b|^2), with gamma = sharpness / features. Scaled examples are about sqrt(2 features) apart, so one
// sharpness suits 18 features and 2,048 alike; with a fixed gamma, wide examples would all look equally unrelated.
// The exponent stops at -20, since products of smaller values are denormal numbers, which some processors are slow at.
inline Tensor gaussian_kernel(const Tensor& a, const Tensor& b, float sharpness) {
  const float gamma = sharpness / static_cast<float>(a.size(1));
  Tensor exponent = squared_distances(a, b) * -gamma;
  exponent = maximum(exponent, Tensor::full({}, -20));  // step by step, so that only two such matrices live at once
  return exp(exponent);
}

}  // namespace effnet::classical
