// Depthwise convolution in fp32, for any window: every channel has its own filter.
//
//   y[n,i,j,c] = sum over (u,v) of x[n, i*s+u-top, j*s+v-left, c] * w[u,v,c]
//
// A thread owns a few channels of one pixel. Neighbouring pixels read the same inputs, and the caches serve those.
// The windows that EfficientNets have go to the faster kernels of strips.h.
#include "effnet/kernels/cuda/plain/columns.cuh"
#include "effnet/kernels/cuda/plain/plain.h"
#include "effnet/kernels/cuda/plain/strips.h"
#include "effnet/kernels/cuda/plain/taps.cuh"

namespace effnet::kernels::cuda {
namespace plain {
namespace {

template <int kWidth>
EFFNET_DEVICE void add_products(Packet<float, kWidth>& sum, const float* values, const float* weights) {
  const auto a = load<kWidth>(values), b = load<kWidth>(weights);
#pragma unroll
  for (int i = 0; i < kWidth; ++i) sum[i] += a[i] * b[i];
}

template <int kWidth>
__global__ void __launch_bounds__(kThreads) filter_channels(Convolve args) {
  const Window& w = args.window;
  const int64_t index = kWidth * begin_each();
  const Place out(index, w.out_height, w.out_width, w.channels);
  if (out.sample >= w.batch) return;
  Packet<float, kWidth> sum{};
  const float* weight = args.weight.as<float>() + out.channel;
  for (int u = 0; u < w.kernel_height; ++u) {
    for (int v = 0; v < w.kernel_width; ++v, weight += w.channels) {
      const int64_t pixel = input_pixel(w, out, u, v);
      if (pixel >= 0) add_products(sum, args.x.as<float>() + pixel * w.channels + out.channel, weight);
    }
  }
  store(args.y.as<float>() + index, sum);
}

template <int kWidth>
__global__ void __launch_bounds__(kThreads) filter_channels_backward(ConvolveBackward args) {
  const Window& w = args.window;
  const int64_t index = kWidth * begin_each();
  const Place in(index, w.height, w.width, w.channels);
  if (in.sample >= w.batch) return;
  Packet<float, kWidth> sum{};
  for_each_reader(w, in, [&](const Reader& reader) {
    add_products(sum, args.y_grad.as<float>() + reader.pixel * w.channels + in.channel,
                 args.weight.as<float>() + reader.tap * w.channels + in.channel);
  });
  store(args.x_grad.as<float>() + index, sum);
}

// weight_grad[u,v,c] = sum over (n,i,j) of y_grad[n,i,j,c] * x[n, i*s+u-top, j*s+v-left, c]
// The job's rows are the output's lines (n,i). A column is up to kTaps neighbouring taps of one channel, which share
// the loads of y_grad.
struct FilterGradientJob {
  static constexpr int kTaps = 5, kRun = 2;
  using Total = Sums<kTaps>;
  ConvolveBackward args;
  int groups;  // of taps, in a row of the filter

  EFFNET_DEVICE Total partial(int64_t column, Rows lines) const {
    const Window& w = args.window;
    const Place taps(column, w.kernel_height, groups, w.channels);
    const int first_v = kTaps * taps.column, count = min(kTaps, w.kernel_width - first_v);
    Total total;
    for (int64_t line = lines.first; line < lines.end; line += lines.step) {
      const int row = static_cast<int>(line % w.out_height) * w.stride + taps.row - w.pad_top;
      if (row < 0 || row >= w.height) continue;
      const float* x =
          args.x.as<float>() + (line / w.out_height * w.height + row) * w.width * w.channels + taps.channel;
      const float* y_grad = args.y_grad.as<float>() + line * w.out_width * w.channels + taps.channel;
      float sums[kTaps] = {};
      for (int j = 0; j < w.out_width; ++j) {
        const float grad = y_grad[int64_t{j} * w.channels];
#pragma unroll
        for (int v = 0; v < kTaps; ++v) {
          const int at = j * w.stride + first_v + v - w.pad_left;
          if (v < count && at >= 0 && at < w.width) sums[v] += grad * x[int64_t{at} * w.channels];
        }
      }
#pragma unroll
      for (int v = 0; v < kTaps; ++v) total.value[v] += sums[v];
    }
    return total;
  }

  EFFNET_DEVICE void finish(int64_t column, const Total& total) const {
    const Window& w = args.window;
    const Place taps(column, w.kernel_height, groups, w.channels);
#pragma unroll
    for (int i = 0; i < kTaps; ++i) {
      const int v = kTaps * taps.column + i, tap = taps.row * w.kernel_width + v;
      if (v < w.kernel_width) args.weight_grad[tap * w.channels + taps.channel] = static_cast<float>(total.value[i]);
    }
  }
};

}  // namespace
}  // namespace plain

void CudaPlainKernels::depthwise(const Convolve& args) {
  using namespace plain;
  const Window& w = args.window;
  if (suits_strips(w)) return depthwise_in_strips(gpu_, args);
  launch_by_channels(gpu_, w.channels, filter_channels<4>, filter_channels<1>, w.output().rows() * w.channels, args);
}

void CudaPlainKernels::depthwise_backward(const ConvolveBackward& args) {
  using namespace plain;
  const Window& w = args.window;
  if (suits_strips(w)) return depthwise_backward_in_strips(gpu_, args);
  if (args.x_grad) {
    launch_by_channels(gpu_, w.channels, filter_channels_backward<4>, filter_channels_backward<1>, w.input().size(),
                       args);
  }
  if (args.weight_grad != nullptr) {
    const int groups = ceil_div(w.kernel_width, FilterGradientJob::kTaps);
    gpu_.scratch.reset();
    reduce_columns(gpu_, FilterGradientJob{args, groups},
                   {int64_t{w.kernel_height} * groups * w.channels, int64_t{w.batch} * w.out_height, w.channels});
  }
}

}  // namespace effnet::kernels::cuda
