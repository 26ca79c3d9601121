// The steps from which the reference builds batch norm, the fused passes and the folded layers.
// Each makes a whole new tensor, which is just what the fast kernels avoid.
#pragma once

#include <vector>

#include "effnet/kernels/reference/reference.h"

namespace effnet::kernels::reference {

using Values = std::vector<float>;

void put(const Values& values, float* to);
// Does nothing if the gradient is null.
void add_to_gradient(const Values& values, float* gradient);

// [samples][channels]
Values mean_over_pixels(Extent extent, const float* x);
// Each pixel of x times its sample's factors[samples][channels], which are null for 1.
Values times_channels(Extent extent, const float* x, const float* factors);
// Stochastic depth: each sample times its factor. `keep` is null for 1.
Values kept(Extent extent, const float* x, const float* keep);
Values activated(Activation activation, Values z);
// The [m][n] matrices a b, a^T b and a b^T, each of whose values is a sum of k products.
Values a_times_b(const float* a, const float* b, int m, int n, int k);
Values at_times_b(const float* a, const float* b, int m, int n, int k);
Values a_times_bt(const float* a, const float* b, int m, int n, int k);

// The steps of formulas/batch_norm.h.
void settle(const Norm& norm, Extent extent, const float* x);
Values normalised(const Norm& norm, Extent extent, const float* x);
void settle_gradient(const Norm& norm, Extent extent, const float* x, const float* g);
Values raw_gradient(const Norm& norm, Extent extent, const float* x, const float* g);

// From excite.pooled to excite.hidden and excite.gate.
void open_gate(const Excite& excite, Activation activation, int samples, int channels);

}  // namespace effnet::kernels::reference
