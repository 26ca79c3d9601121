// The two small dense layers of squeeze-excite, and their gradients. See formulas/excite.h.
#pragma once

#include "effnet/kernels/cpu/simd/sums.h"
#include "effnet/kernels/fused.h"

HWY_BEFORE_NAMESPACE();
namespace effnet::kernels::cpu::HWY_NAMESPACE {

// Sums over the parts of an image, one row for each part.
struct PartialSums {
  Input rows;
  int64_t parts, pixels;
};

void take_means(const PartialSums& sums, Range channels, float* means);

// Writes one sample's `pooled`, `hidden` and `gate`.
void excite_sample(const Excite& excite, Activation activation, int64_t channels, int64_t sample,
                   const PartialSums& sums, Workspace& workspace);

// The kinds of sum that the projection's backward pass takes: the fields of ExciteSums.
enum ExciteSum { kGateGrad, kG, kGCentred, kSlope, kSlopeCentred, kExciteSums };

// Adds to the gradients of squeeze-excite's parameters, writes `squeeze_grad`, and settles d_norm.
void excite_backward(const ProjectBackward& pass, const SampleSums& sums, Workspace& workspace);

}  // namespace effnet::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
