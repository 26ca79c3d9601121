// The steps from which the reference builds batch norm, the fused passes and the folded layers.
// Each makes a whole new tensor, which is just what the fast kernels avoid.
#pragma once

#include <vector>

#include "effnet/kernels/reference/reference.h"

namespace effnet::kernels::reference {

using Values = std::vector<float>;

// result[i] = value(i, sample, channel)
template <class Value>
Values tabulate(Extent extent, const Value& value) {
  Values result(extent.size());
  for (int64_t i = 0; i < extent.size(); ++i) {
    result[i] = value(i, static_cast<int>(i / extent.channels / extent.pixels), static_cast<int>(i % extent.channels));
  }
  return result;
}

void put(const Values& values, float* to);
// Does nothing if the gradient is null.
void add_to_gradient(const Values& values, float* gradient);

// [samples][channels]
Values mean_over_pixels(Extent extent, const float* x);
// a[m][k] b[k][n], as in Matmul.
Values product(Matmul args);

// The steps of formulas/batch_norm.h.
void settle(const Norm& norm, Extent extent, const float* x);
Values normalised(const Norm& norm, Extent extent, const float* x);
void settle_gradient(const Norm& norm, Extent extent, const float* x, const float* g);
Values raw_gradient(const Norm& norm, Extent extent, const float* x, const float* g);

// From excite.pooled to excite.hidden and excite.gate.
void open_gate(const Excite& excite, int samples, int channels);

}  // namespace effnet::kernels::reference
