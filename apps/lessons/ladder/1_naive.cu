// Rung 1: one thread for each output value, with neighbouring threads on neighbouring pixels.
//
// That is the natural order for an image, and the wrong one for NHWC. The 32 threads of a warp read values that lie a
// whole pixel apart. Memory is fetched in sectors of 32 bytes, so each load fetches 32 sectors, and uses 2 bytes of
// each.
#include "effnet/apps/lessons/ladder/depthwise.cuh"

namespace effnet::ladder {
namespace {

__global__ void naive_kernel(Depthwise job) {
  begin_dependent_work();
  const Window& w = job.window;
  const int index = thread_number();
  const int j = index % w.out_width, i = index / w.out_width % w.out_height;
  const int plane = index / (w.out_width * w.out_height), c = plane % w.channels, n = plane / w.channels;
  if (n >= w.batch) return;

  float sum = 0;
  for (int u = 0; u < w.kernel_height; ++u) {
    for (int v = 0; v < w.kernel_width; ++v) {
      const int row = i * w.stride + u - w.pad_top, column = j * w.stride + v - w.pad_left;
      if (row < 0 || row >= w.height || column < 0 || column >= w.width) continue;
      const float x = to_float(job.x[((n * w.height + row) * w.width + column) * w.channels + c]);
      sum += x * job.weight[(u * w.kernel_width + v) * w.channels + c];
    }
  }
  job.y[((n * w.out_height + i) * w.out_width + j) * w.channels + c] = to_bf16(sum);
}

}  // namespace

void naive_depthwise(Gpu& gpu, const Depthwise& job) {
  gpu.launch(naive_kernel, ceil_div<int>(job.window.output().size(), kThreads), kThreads, 0, job);
}

}  // namespace effnet::ladder
