// The two places where training takes the mean of an activated tensor over its pixels: squeeze-excite, and the end of
// the network. The tensor is read once, and its activation is never stored.
#include "effnet/kernels/cpu/simd/activation.h"
#include "effnet/kernels/cpu/simd/excite.h"
#include "effnet/kernels/cpu/simd/kernels.h"
#include "effnet/kernels/cpu/simd/norm.h"

HWY_BEFORE_NAMESPACE();
namespace effnet::kernels::cpu::HWY_NAMESPACE {
namespace {

// Sums SiLU(z(x)) over the parts of each sample, and hands those sums to finish().
void pool_activated(Extent extent, const Norm& norm, Activation activation, Input all_x, Workspace& workspace,
                    Callback<void(int64_t sample, const PartialSums&, Workspace&)> finish) {
  Scratch scratch(workspace);
  const SampleSums sums(extent, stream_chunks(extent), 1, scratch);
  for_each_strip(extent, workspace, [&](const SampleStrip& strip) {
    for_each_vector(activation, {0, extent.channels}, [=](int64_t c, auto lanes, auto activate) {
      const Normalise z(norm, c, lanes);
      const Stream x(all_x, strip.rows, c, lanes, /*whole_rows=*/true);
      Vector sum = zero();
      for (int64_t row = 0; row < strip.rows.size(); ++row) sum += activate(z(x[row]));
      sums.add(SampleSums::slot(strip.chunk, strip.sample), 0, c, sum);
    });
  });
  workspace.for_each(extent.samples, [&](int64_t sample, Workspace& own) {
    const Range slots = sums.slots_of(sample);
    finish(sample, {sums.of_kind(0).from(slots.begin), slots.size(), extent.pixels}, own);
  });
}

}  // namespace

void Fused::squeeze_forward(const ProjectForward& pass) {
  const PointwiseShape& shape = pass.shape;
  pool_activated({shape.samples, shape.pixels, shape.wide}, pass.d_norm, pass.activation, rows_of(pass.d, shape.wide),
                 workspace_, [&](int64_t sample, const PartialSums& sums, Workspace& own) {
                   excite_sample(pass.excite, pass.activation, shape.wide, sample, sums, own);
                 });
}

void Fused::head_pool_forward(const HeadPoolForward& pass) {
  const int64_t channels = pass.extent.channels;
  pool_activated(pass.extent, pass.e_norm, pass.activation, rows_of(pass.e, channels), workspace_,
                 [&](int64_t sample, const PartialSums& sums, Workspace& /*own*/) {
                   take_means(sums, {0, channels}, pass.pooled + sample * channels);
                 });
}

void Fused::head_pool_backward(const HeadPoolBackward& pass) {
  const int64_t channels = pass.extent.channels;
  const Input all_e = rows_of(pass.e, channels);
  const Output all_normed_e_grad = rows_of(pass.normed_e_grad, channels);
  Scratch scratch(workspace_);
  const GradientStatistics statistics(pass.e_norm.channels, stream_chunks(pass.extent).count(), scratch);
  for_each_strip(pass.extent, workspace_, [&](const SampleStrip& strip) {
    for_each_vector(pass.activation, {0, channels}, [=](int64_t c, auto lanes, auto activate) {
      const Normalise z(pass.e_norm, c, lanes);
      const Vector mean = lanes.load(pass.e_norm.mean() + c);
      const Vector share = lanes.load(pass.pooled_grad + strip.sample * channels + c) / splat(pass.extent.pixels);
      const Stream e(all_e, strip.rows, c, lanes, /*whole_rows=*/true);
      const Column normed_e_grad{all_normed_e_grad.from(strip.rows.begin, c), lanes};
      const auto take = [&](int64_t row, ProductSums& sums) {
        const Vector g = share * activate.with_slope(z(e[row])).slope;
        sums.add(g, e[row] - mean);
        normed_e_grad.set(row, g);
      };
      statistics.add(strip.chunk, c, sum_over_rows(strip.rows.size(), take));
    });
  });
  statistics.settle(pass.e_norm, pass.extent.rows(), workspace_);
}

}  // namespace effnet::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
