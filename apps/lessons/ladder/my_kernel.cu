// A start for your own kernel. Copy this file anywhere, change it, and run: make kernel FILE=path/to/it.cu
//
// A block takes eight channels of one image, and keeps their filters in shared memory. It is right, and slow.
#include "effnet/apps/lessons/ladder/depthwise.cuh"

namespace effnet::ladder {
namespace {

constexpr int kMyChannels = 8, kMostTaps = 25;

__global__ void my_kernel(Depthwise job) {
  begin_dependent_work();  // every kernel starts with this: it waits for the kernel before
  const Window& w = job.window;
  const int lane = threadIdx.x, c = blockIdx.x * kMyChannels + lane, n = blockIdx.y;

  __shared__ float filter[kMostTaps][kMyChannels];
  for (int tap = threadIdx.y; tap < w.taps(); tap += blockDim.y) filter[tap][lane] = job.weight[tap * w.channels + c];
  __syncthreads();

  const int pixels = w.out_height * w.out_width;
  for (int pixel = threadIdx.y; pixel < pixels; pixel += blockDim.y) {
    const int top = pixel / w.out_width * w.stride - w.pad_top, left = pixel % w.out_width * w.stride - w.pad_left;
    float sum = 0;
    for (int tap = 0; tap < w.taps(); ++tap) {
      const int row = top + tap / w.kernel_width, column = left + tap % w.kernel_width;
      if (row < 0 || row >= w.height || column < 0 || column >= w.width) continue;
      sum += filter[tap][lane] * to_float(job.x[((n * w.height + row) * w.width + column) * w.channels + c]);
    }
    job.y[(n * pixels + pixel) * w.channels + c] = to_bf16(sum);
  }
}

}  // namespace

void my_depthwise(Gpu& gpu, const Depthwise& job) {
  const dim3 grid(job.window.channels / kMyChannels, job.window.batch), block(kMyChannels, kThreads / kMyChannels);
  gpu.launch(my_kernel, grid, block, /*shared_bytes=*/0, job);
}

}  // namespace effnet::ladder
