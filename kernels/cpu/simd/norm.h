// Batch norm on a vector of channels (see formulas/batch_norm.h), and the passes that only stream through a tensor.
#pragma once

#include "effnet/kernels/cpu/simd/gemm.h"
#include "effnet/kernels/cpu/simd/sums.h"

HWY_BEFORE_NAMESPACE();
namespace effnet::kernels::cpu::HWY_NAMESPACE {

// z = scale x + shift
struct Normalise {
  Vector scale, shift;

  template <class Lanes>
  HWY_INLINE Normalise(const Norm& norm, int64_t channel, Lanes lanes)
      : scale(lanes.load(norm.scale() + channel)), shift(lanes.load(norm.shift() + channel)) {}
  HWY_INLINE Vector operator()(Vector x) const { return MulAdd(x, scale, shift); }
};

// dx = scale g + via_variance x + via_mean
struct RawGradient {
  Vector scale, via_variance, via_mean;

  template <class Lanes>
  HWY_INLINE RawGradient(const Norm& norm, int64_t channel, Lanes lanes)
      : scale(lanes.load(norm.scale() + channel)),
        via_variance(lanes.load(norm.via_variance() + channel)),
        via_mean(lanes.load(norm.via_mean() + channel)) {}
  HWY_INLINE Vector operator()(Vector g, Vector x) const { return MulAdd(scale, g, MulAdd(via_variance, x, via_mean)); }
};

// A product whose epilogue takes the statistics of c, for the norm that follows it.
void multiply_and_settle(TallProduct product, const Norm& norm, Workspace& workspace);

// A few rows of one sample.
struct SampleStrip {
  int64_t chunk, sample;
  Range rows;
};

// The chunks of a pass that only streams.
Split stream_chunks(Extent extent);
// Visits all rows of a tensor on all threads.
void for_each_strip(Extent extent, Workspace& workspace, Callback<void(const SampleStrip&)> visit);

// Settles the norm. Reads x, if the statistics are the batch's.
void settle_norm(Extent extent, const Norm& norm, Input x, Workspace& workspace);

}  // namespace effnet::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
