#include "effnet/kernels/cpu/simd/norm.h"

HWY_BEFORE_NAMESPACE();
namespace effnet::kernels::cpu::HWY_NAMESPACE {
void multiply_and_settle(TallProduct product, const Norm& norm, Workspace& workspace) {
  Scratch scratch(workspace);
  const Statistics statistics(norm.channels, product.chunks.count(), scratch);
  const auto add = [&](int64_t chunk, Range rows, Range columns) { statistics.add(chunk, product.c, rows, columns); };
  if (norm.use_batch) product.epilogue = add;
  multiply(product, workspace);
  statistics.settle(norm, workspace);
}

Split stream_chunks(Extent extent) {
  constexpr int64_t kFewestFloats = 32 * 1024;
  return Split::into({0, extent.rows()}, std::min(extent.size() / kFewestFloats, kTasks));
}

void for_each_strip(Extent extent, Workspace& workspace, Callback<void(const SampleStrip&)> visit) {
  constexpr int64_t kFloats = 1024, kShortest = 16;
  const Split chunks = stream_chunks(extent);
  workspace.for_each(chunks.count(), [&](int64_t chunk, Workspace& /*own*/) {
    for_each_sample(chunks[chunk], extent.pixels, [&](int64_t sample, Range rows) {
      const int64_t strips = ceil_div(rows.size(), std::max(kFloats / extent.channels, kShortest));
      for (const Range strip : Split::into(rows, strips)) visit({chunk, sample, strip});
    });
  });
}

void settle_norm(const NormPass& pass, Workspace& workspace) {
  const Input x{pass.x, pass.extent.channels};
  Scratch scratch(workspace);
  const Statistics statistics(pass.norm.channels, stream_chunks(pass.extent).count(), scratch);
  if (pass.norm.use_batch) {
    for_each_strip(pass.extent, workspace, [&](const SampleStrip& strip) {
      statistics.add(strip.chunk, x, strip.rows, {0, x.stride});
    });
  }
  statistics.settle(pass.norm, workspace);
}

void apply_norm(const NormPass& pass, const float* skip, float* y, Workspace& workspace) {
  const int64_t channels = pass.extent.channels;

  for_each_strip(pass.extent, workspace, [&](const SampleStrip& strip) {
    const Vector keep = splat(pass.keep != nullptr ? pass.keep[strip.sample] : 1);
    for_each_place(strip.rows, {0, channels}, [=, norm = pass.norm, x = pass.x](int64_t row, int64_t c, auto lanes) {
      const int64_t at = row * channels + c;
      const Vector z = Normalise(norm, c, lanes)(lanes.load(x + at));
      lanes.store(MulAdd(keep, z, skip != nullptr ? lanes.load(skip + at) : zero()), y + at);
    });
  });
}

void norm_backward(const NormPass& pass, const float* y_grad, float* x_grad, Workspace& workspace) {
  const int64_t channels = pass.extent.channels;
  const Input all_x{pass.x, channels}, all_dy{y_grad, channels};
  const auto keep_of = [&](const SampleStrip& strip) { return pass.keep != nullptr ? pass.keep[strip.sample] : 1; };

  Scratch scratch(workspace);
  const GradientStatistics statistics(pass.norm.channels, stream_chunks(pass.extent).count(), scratch);
  for_each_strip(pass.extent, workspace, [&](const SampleStrip& strip) {
    const Vector keep = splat(keep_of(strip));
    const int64_t count = strip.rows.size();
    for_each_vector({0, channels}, [=, means = pass.norm.mean()](int64_t c, auto lanes) {
      const Vector mean = lanes.load(means + c);
      const Stream x(all_x, strip.rows, c, lanes, /*whole_rows=*/true),
          dy(all_dy, strip.rows, c, lanes, /*whole_rows=*/true);
      const auto take = [&](int64_t row, ProductSums& sums) { sums.add(keep * dy[row], x[row] - mean); };
      statistics.add(strip.chunk, c, sum_over_rows(count, take));
    });
  });
  statistics.settle(pass.norm, pass.extent.rows(), workspace);
  if (x_grad == nullptr) return;

  for_each_strip(pass.extent, workspace, [&](const SampleStrip& strip) {
    const Vector keep = splat(keep_of(strip));
    for_each_place(strip.rows, {0, channels}, [=, norm = pass.norm, x = pass.x](int64_t row, int64_t c, auto lanes) {
      const int64_t at = row * channels + c;
      lanes.store(RawGradient(norm, c, lanes)(keep * lanes.load(y_grad + at), lanes.load(x + at)), x_grad + at);
    });
  });
}

}  // namespace effnet::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
