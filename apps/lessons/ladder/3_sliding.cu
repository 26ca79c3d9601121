// Rung 3: a thread owns two channels of one output column, and slides down the rows.
//
// Its filter and its k x k window of inputs stay in registers. The weights are loaded once, and each step loads only
// the `stride` rows that enter the window: k loads an output at stride 1, and not k^2. Registers cannot be indexed at
// run time, so the size and the stride are template parameters, and every loop over them is unrolled.
#include "effnet/apps/lessons/ladder/depthwise.cuh"

namespace effnet::ladder {
namespace {

constexpr int kRowsOfThread = 14;  // more would load less, but leave too few threads to fill a card

template <int kSize, int kStride>
__global__ void sliding_kernel(Depthwise job) {
  begin_dependent_work();
  const Window& w = job.window;
  const int pairs = w.channels / 2, bands = ceil_div(w.out_height, kRowsOfThread), index = thread_number();
  const int pair = index % pairs, j = index / pairs % w.out_width, band = index / (pairs * w.out_width);
  const int n = band / bands, first = band % bands * kRowsOfThread, end = min(first + kRowsOfThread, w.out_height);
  if (n >= w.batch) return;
  const auto* x = reinterpret_cast<const uint32_t*>(job.x) + n * w.height * w.width * pairs + pair;
  auto* y = reinterpret_cast<uint32_t*>(job.y) + (n * w.out_height * w.out_width + j) * pairs + pair;

  constexpr int kTaps = kSize * kSize;
  float2 weight[kTaps], window[kTaps] = {};
#pragma unroll
  for (int tap = 0; tap < kTaps; ++tap) weight[tap] = reinterpret_cast<const float2*>(job.weight)[tap * pairs + pair];

  int row = first * kStride - w.pad_top;
  const auto slide = [&] {
#pragma unroll
    for (int tap = 0; tap < kTaps - kSize; ++tap) window[tap] = window[tap + kSize];
#pragma unroll
    for (int v = 0; v < kSize; ++v) {
      const int column = j * kStride + v - w.pad_left;
      const bool is_inside = row >= 0 && row < w.height && column >= 0 && column < w.width;
      const uint32_t both = is_inside ? x[(row * w.width + column) * pairs] : 0;
      window[kTaps - kSize + v] = {first_of(both), second_of(both)};
    }
    ++row;
  };

#pragma unroll
  for (int u = 0; u < kSize - kStride; ++u) slide();
  for (int i = first; i < end; ++i) {
#pragma unroll
    for (int u = 0; u < kStride; ++u) slide();
    float2 sum = {};
#pragma unroll
    for (int tap = 0; tap < kTaps; ++tap) {
      sum.x += window[tap].x * weight[tap].x;
      sum.y += window[tap].y * weight[tap].y;
    }
    y[i * w.out_width * pairs] = pack_pair(sum.x, sum.y);
  }
}

}  // namespace

void sliding_depthwise(Gpu& gpu, const Depthwise& job) {
  const Window& w = job.window;
  const auto kernel = w.kernel_width == 3 ? (w.stride == 1 ? sliding_kernel<3, 1> : sliding_kernel<3, 2>)
                                          : (w.stride == 1 ? sliding_kernel<5, 1> : sliding_kernel<5, 2>);
  const int threads = w.batch * ceil_div(w.out_height, kRowsOfThread) * w.out_width * (w.channels / 2);
  gpu.launch(kernel, ceil_div(threads, kThreads), kThreads, 0, job);
}

}  // namespace effnet::ladder
