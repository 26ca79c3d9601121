// A reader's kernel, with and without its barrier. It also has what the library's kernels do without: both kinds of
// __shared__ array, an array in local memory, and __restrict__.
#include "effnet/apps/lessons/ladder/depthwise.cuh"

namespace effnet::ladder {
namespace {

// A block takes one channel of one image.
template <bool kWaits>
__global__ void slip_kernel(Window w, const bf16* __restrict__ x, const float* __restrict__ weight,
                            bf16* __restrict__ y) {
  begin_dependent_work();
  __shared__ float filter[25];
  extern __shared__ float sums[];
  const int c = blockIdx.x, n = blockIdx.y, pixels = w.out_height * w.out_width;
  if (threadIdx.x < w.taps()) filter[threadIdx.x] = weight[threadIdx.x * w.channels + c];
  if (kWaits) __syncthreads();
  float own[25];
  for (int tap = 0; tap < w.taps(); ++tap) own[tap] = filter[tap];

  volatile float& sum = sums[32 * threadIdx.x];  // all in one bank
  for (int pixel = threadIdx.x; pixel < pixels; pixel += blockDim.x) {
    sum = 0;
    for (int tap = 0; tap < w.taps(); ++tap) {
      const int row = pixel / w.out_width * w.stride - w.pad_top + tap / w.kernel_width;
      const int column = pixel % w.out_width * w.stride - w.pad_left + tap % w.kernel_width;
      if (row < 0 || row >= w.height || column < 0 || column >= w.width) continue;
      sum = sum + own[tap] * to_float(x[((n * w.height + row) * w.width + column) * w.channels + c]);
    }
    y[(n * pixels + pixel) * w.channels + c] = to_bf16(sum);
  }
}

template <bool kWaits>
void launch_slip(Gpu& gpu, const Depthwise& job) {
  gpu.launch(slip_kernel<kWaits>, dim3(job.window.channels, job.window.batch), 64, 64 * 32 * sizeof(float), job.window,
             job.x, job.weight, job.y);
}

}  // namespace

void racy_depthwise(Gpu& gpu, const Depthwise& job) { launch_slip<false>(gpu, job); }
void conflicting_depthwise(Gpu& gpu, const Depthwise& job) { launch_slip<true>(gpu, job); }

}  // namespace effnet::ladder
