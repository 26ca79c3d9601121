#include "effnet/kernels/cpu/simd/norm.h"

HWY_BEFORE_NAMESPACE();
namespace effnet::kernels::cpu::HWY_NAMESPACE {

void multiply_and_settle(TallProduct product, const Norm& norm, Workspace& workspace) {
  Scratch scratch(workspace);
  const Statistics statistics(norm, product.chunks.count(), scratch);
  const auto add = [&](int64_t chunk, Range rows, Range columns, Lookahead& ahead) {
    statistics.add(chunk, product.c, rows, columns, ahead);
  };
  product.epilogue = add;
  multiply(product, workspace);
  statistics.settle(workspace);
}

Split stream_chunks(Extent extent) {
  constexpr int64_t kFewestFloats = 32 * 1024;
  return Split::into({0, extent.rows()}, std::min(extent.size() / kFewestFloats, kTasks));
}

void for_each_strip(Extent extent, const Streams& streams, Workspace& workspace,
                    Callback<void(const SampleStrip&, Lookahead&)> visit) {
  constexpr int64_t kFloats = 2048, kFewestRows = 16;
  const Split chunks = stream_chunks(extent);
  workspace.for_each(chunks.count(), [&](int64_t chunk, Workspace& /*own*/) {
    const Split strips{chunks[chunk], std::max(kFloats / extent.channels, kFewestRows)};
    Lookahead ahead;
    for (int64_t strip = 0; strip < strips.count(); ++strip) {
      ahead.restart();
      ahead.add(streams, strips[strip + 1], {0, extent.channels});
      for_each_sample(strips[strip], extent.pixels, [&](int64_t sample, Range rows) {
        visit({chunk, sample, rows}, ahead);
      });
    }
  });
}

void settle_norm(const NormPass& pass, Workspace& workspace) {
  const Input x{pass.x, pass.extent.channels};
  Scratch scratch(workspace);
  const Statistics statistics(pass.norm, stream_chunks(pass.extent).count(), scratch);
  if (pass.norm.use_batch) {
    for_each_strip(pass.extent, {x}, workspace, [&](const SampleStrip& strip, Lookahead& ahead) {
      statistics.add(strip.chunk, x, strip.rows, {0, x.stride}, ahead);
    });
  }
  statistics.settle(workspace);
}

void apply_norm(const NormPass& pass, const float* skip, float* y, Workspace& workspace) {
  const int64_t channels = pass.extent.channels;
  const Input all_x{pass.x, channels}, all_skip{skip, channels};
  const Output all_y{y, channels};
  for_each_strip(pass.extent, {all_x, all_skip, all_y}, workspace, [&](const SampleStrip& strip, Lookahead& ahead) {
    const Vector keep = splat(pass.keep != nullptr ? pass.keep[strip.sample] : 1);
    const int64_t first = strip.rows.begin;
    for_each_vector({0, channels}, [&](int64_t c, auto lanes) {
      const Normalise z(pass.norm, c, lanes);
      const Column x{all_x.from(first, c), lanes}, skipped{all_skip.from(first, c), lanes};
      const Column out{all_y.from(first, c), lanes};
      for_each_row(strip.rows.size(), ahead,
                   [&](int64_t row) { out.set(row, MulAdd(keep, z(x[row]), skipped.rows ? skipped[row] : zero())); });
    });
  });
}

void norm_backward(const NormPass& pass, const float* y_grad, float* x_grad, Workspace& workspace) {
  const int64_t channels = pass.extent.channels;
  const Input all_x{pass.x, channels}, all_dy{y_grad, channels};
  const auto keep_of = [&](const SampleStrip& strip) { return pass.keep != nullptr ? pass.keep[strip.sample] : 1; };

  Scratch scratch(workspace);
  const GradientStatistics statistics(pass.norm, stream_chunks(pass.extent).count(), scratch);
  for_each_strip(pass.extent, {all_x, all_dy}, workspace, [&](const SampleStrip& strip, Lookahead& ahead) {
    const Vector keep = splat(keep_of(strip));
    for_each_vector({0, channels}, [&](int64_t c, auto lanes) {
      const Vector mean = lanes.load(pass.norm.mean() + c);
      const Column x{all_x.from(strip.rows.begin, c), lanes}, dy{all_dy.from(strip.rows.begin, c), lanes};
      GradientStatistics::Strip sums;
      for_each_row(strip.rows.size(), ahead, [&](int64_t row) { sums.add(keep * dy[row], x[row] - mean); });
      statistics.add(strip.chunk, c, sums);
    });
  });
  statistics.settle(pass.extent.rows(), workspace);
  if (x_grad == nullptr) return;

  const Output all_dx{x_grad, channels};
  for_each_strip(pass.extent, {all_x, all_dy, all_dx}, workspace, [&](const SampleStrip& strip, Lookahead& ahead) {
    const Vector keep = splat(keep_of(strip));
    for_each_vector({0, channels}, [&](int64_t c, auto lanes) {
      const RawGradient raw(pass.norm, c, lanes);
      const Column x{all_x.from(strip.rows.begin, c), lanes}, dy{all_dy.from(strip.rows.begin, c), lanes};
      const Column dx{all_dx.from(strip.rows.begin, c), lanes};
      for_each_row(strip.rows.size(), ahead, [&](int64_t row) { dx.set(row, raw(keep * dy[row], x[row])); });
    });
  });
}

}  // namespace effnet::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
