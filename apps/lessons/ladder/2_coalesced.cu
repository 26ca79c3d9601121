// Rung 2: neighbouring threads take neighbouring channels, eight each.
//
// A thread's load is now 16 bytes, the widest there is, and a warp's loads lie side by side, so every fetched byte is
// used. The index arithmetic is shared by eight outputs. But each input and each weight is still loaded once a tap.
#include "effnet/apps/lessons/ladder/depthwise.cuh"

namespace effnet::ladder {
namespace {

constexpr int kPairs = 4, kGroup = 2 * kPairs;

struct alignas(16) ValueGroup {
  uint32_t pair[kPairs];  // two bf16 each
};
struct alignas(16) WeightGroup {
  float2 pair[kPairs];
};

__global__ void coalesced_kernel(Depthwise job) {
  begin_dependent_work();
  const Window& w = job.window;
  const int groups = w.channels / kGroup, index = thread_number();
  const int group = index % groups, pixel = index / groups;
  const int j = pixel % w.out_width, i = pixel / w.out_width % w.out_height, n = pixel / (w.out_width * w.out_height);
  if (n >= w.batch) return;
  const auto* inputs = reinterpret_cast<const ValueGroup*>(job.x) + group;
  const auto* weights = reinterpret_cast<const WeightGroup*>(job.weight) + group;

  float2 sum[kPairs] = {};
  for (int u = 0; u < w.kernel_height; ++u) {
    for (int v = 0; v < w.kernel_width; ++v) {
      const int row = i * w.stride + u - w.pad_top, column = j * w.stride + v - w.pad_left;
      if (row < 0 || row >= w.height || column < 0 || column >= w.width) continue;
      const ValueGroup x = inputs[((n * w.height + row) * w.width + column) * groups];
      const WeightGroup weight = weights[(u * w.kernel_width + v) * groups];
#pragma unroll
      for (int p = 0; p < kPairs; ++p) {
        sum[p].x += first_of(x.pair[p]) * weight.pair[p].x;
        sum[p].y += second_of(x.pair[p]) * weight.pair[p].y;
      }
    }
  }
  ValueGroup y;
#pragma unroll
  for (int p = 0; p < kPairs; ++p) y.pair[p] = pack_pair(sum[p].x, sum[p].y);
  reinterpret_cast<ValueGroup*>(job.y)[index] = y;
}

}  // namespace

void coalesced_depthwise(Gpu& gpu, const Depthwise& job) {
  gpu.launch(coalesced_kernel, ceil_div<int>(job.window.output().size() / kGroup, kThreads), kThreads, 0, job);
}

}  // namespace effnet::ladder
