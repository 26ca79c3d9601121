// The two places where training takes the mean of an activated tensor over its pixels: squeeze-excite, and the end of
// the network. The tensor is read once, and its activation is never stored.
#include "effnet/kernels/cpu/simd/activation.h"
#include "effnet/kernels/cpu/simd/excite.h"
#include "effnet/kernels/cpu/simd/kernels.h"
#include "effnet/kernels/cpu/simd/norm.h"

HWY_BEFORE_NAMESPACE();
namespace effnet::kernels::cpu::HWY_NAMESPACE {
namespace {

// pooled[sample][channel] = the mean of SiLU(z(x)). Then calls after(sample).
void pool_activated(Extent extent, const Norm& norm, Input all_x, float* pooled, Workspace& workspace,
                    Callback<void(int64_t)> after = {}) {
  Scratch scratch(workspace);
  const SampleSums sums(extent, stream_chunks(extent), 1, scratch);
  for_each_strip(extent, {all_x}, workspace, [&](const SampleStrip& strip, Lookahead& ahead) {
    for_each_vector<kChannelMultiple>({0, extent.channels}, [&](int64_t c, auto lanes) {
      const Normalise z(norm, c, lanes);
      const Column x{all_x.from(strip.rows.begin, c), lanes};
      Vector sum = zero();
      for_each_row(strip.rows.size(), ahead, [&](int64_t row) { sum += silu(z(x[row])); });
      sums.add(SampleSums::slot(strip.chunk, strip.sample), 0, c, sum);
    });
  });
  workspace.for_each(extent.samples, [&](int64_t sample, Workspace& /*own*/) {
    take_means(sums, sums.slots_of(sample), extent.pixels, extent.channels, pooled + sample * extent.channels);
    if (after) after(sample);
  });
}

}  // namespace

void Fused::squeeze_forward(const ProjectPass& pass) {
  const PointwiseShape& shape = pass.shape;
  pool_activated({shape.samples, shape.pixels, shape.wide}, pass.d_norm, rows_of(pass.d, shape.wide),
                 pass.excite.pooled, workspace_,
                 [&](int64_t sample) { excite_sample(pass.excite, shape.wide, sample); });
}

void Fused::head_pool_forward(const HeadPoolPass& pass) {
  pool_activated(pass.extent, pass.e_norm, rows_of(pass.e, pass.extent.channels), pass.pooled, workspace_);
}

void Fused::head_pool_backward(const HeadPoolPass& pass) {
  const int64_t channels = pass.extent.channels;
  const Input all_e = rows_of(pass.e, channels);
  const Output all_g1 = rows_of(pass.g1, channels);
  Scratch scratch(workspace_);
  const GradientStatistics statistics(pass.e_norm, stream_chunks(pass.extent).count(), scratch);
  for_each_strip(pass.extent, {all_e, all_g1}, workspace_, [&](const SampleStrip& strip, Lookahead& ahead) {
    for_each_vector<kChannelMultiple>({0, channels}, [&](int64_t c, auto lanes) {
      const Normalise z(pass.e_norm, c, lanes);
      const Vector mean = lanes.load(pass.e_norm.mean() + c);
      const Vector share = lanes.load(pass.pooled_grad + strip.sample * channels + c) / splat(pass.extent.pixels);
      const Column e{all_e.from(strip.rows.begin, c), lanes};
      const Column g1{all_g1.from(strip.rows.begin, c), lanes};
      GradientStatistics::Strip sums;
      for_each_row(strip.rows.size(), ahead, [&](int64_t row) {
        const Vector g = share * silu_with_slope(z(e[row])).slope;
        sums.add(g, e[row] - mean);
        g1.set(row, g);
      });
      statistics.add(strip.chunk, c, sums);
    });
  });
  statistics.settle(pass.extent.rows(), workspace_);
}

}  // namespace effnet::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
