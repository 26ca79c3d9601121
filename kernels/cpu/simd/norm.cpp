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

void settle_norm(Extent extent, const Norm& norm, Input x, Workspace& workspace) {
  Scratch scratch(workspace);
  const Statistics statistics(norm.channels, stream_chunks(extent).count(), scratch);
  if (norm.use_batch) {
    for_each_strip(extent, workspace, [&](const SampleStrip& strip) {
      // The sums run down the columns, which hides from the processor what comes next.
      const auto next = reinterpret_cast<uintptr_t>(x[strip.rows.end]);
      for (size_t at = 0; at < strip.rows.size() * x.stride * sizeof(float); at += kAlignment) prefetch(next + at);
      statistics.add(strip.chunk, x, strip.rows, {0, x.stride});
    });
  }
  statistics.settle(norm, workspace);
}

}  // namespace effnet::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
