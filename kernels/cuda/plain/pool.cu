// Max and average pooling, as formulas/pool.h defines them. A thread owns a few channels of one pixel: of the output
// going forward, and of the input going backward.
#include "effnet/kernels/cuda/plain/plain.h"
#include "effnet/kernels/cuda/plain/taps.cuh"
#include "effnet/kernels/cuda/plain/views.cuh"

namespace effnet::kernels::cuda {
namespace plain {
namespace {

// What the window of one output pixel holds. Pixels are numbered within their image.
template <int kWidth>
struct Pooled {
  Floats<kWidth> sum{}, largest;
  int winner[kWidth];  // the first of the largest pixels

  EFFNET_DEVICE Pooled(const Window& w, ConstView x, const Place& place, const PoolPatch& patch) {
    const int64_t image = place.sample * w.height * w.width;
#pragma unroll
    for (int i = 0; i < kWidth; ++i) largest[i] = -INFINITY, winner[i] = patch.top * w.width + patch.left;
    for (int row = patch.top; row < patch.bottom; ++row) {
#pragma unroll 1
      for (int pixel = row * w.width + patch.left; pixel < row * w.width + patch.right; ++pixel) {
        const Floats<kWidth> values = load<kWidth>(x, (image + pixel) * w.channels + place.channel);
#pragma unroll
        for (int i = 0; i < kWidth; ++i) {
          sum[i] += values[i];
          if (values[i] > largest[i] || std::isnan(values[i])) largest[i] = values[i], winner[i] = pixel;
        }
      }
    }
  }
};

EFFNET_DEVICE PoolPatch patch_at(const Window& w, int i, int j) { return {w, nullptr, 0, i, j, 0}; }

template <int kWidth>
__global__ void __launch_bounds__(kThreads) pool_elements(Pool pool, ConstView x, View y) {
  const Window& w = pool.window;
  const int64_t index = kWidth * begin_each();
  const Place out(index, w.out_height, w.out_width, w.channels);
  if (out.sample >= w.batch) return;
  const PoolPatch patch = patch_at(w, out.row, out.column);
  Pooled<kWidth> pooled(w, x, out, patch);
  if (pool.kind == PoolKind::max) return store(y, index, pooled.largest);
  const float share = 1.F / static_cast<float>(patch.divisor(pool));
#pragma unroll
  for (int i = 0; i < kWidth; ++i) pooled.sum[i] *= share;
  store(y, index, pooled.sum);
}

template <int kWidth>
__global__ void __launch_bounds__(kThreads) pool_gradients(Pool pool, ConstView x, ConstView y_grad, View x_grad) {
  const Window& w = pool.window;
  const int64_t index = kWidth * begin_each();
  const Place in(index, w.height, w.width, w.channels);
  if (in.sample >= w.batch) return;
  Floats<kWidth> sum{};
  for_each_reader(w, in, [&](const Reader& reader) {
    const PoolPatch patch = patch_at(w, reader.row, reader.column);
    const Floats<kWidth> grad = load<kWidth>(y_grad, reader.pixel * w.channels + in.channel);
    if (pool.kind == PoolKind::max) {
      const Pooled<kWidth> pooled(w, x, in, patch);
#pragma unroll
      for (int i = 0; i < kWidth; ++i) sum[i] += pooled.winner[i] == in.row * w.width + in.column ? grad[i] : 0;
    } else {
      const float share = 1.F / static_cast<float>(patch.divisor(pool));
#pragma unroll
      for (int i = 0; i < kWidth; ++i) sum[i] += share * grad[i];
    }
  });
  store(x_grad, index, sum);
}

}  // namespace
}  // namespace plain

void CudaPlainKernels::pool(const Pool& pool, ConstView x, View y) {
  using namespace plain;
  const Window& w = pool.window;
  launch_by_channels(gpu_, w.channels, pool_elements<4>, pool_elements<1>, w.output().rows() * w.channels, pool, x, y);
}

void CudaPlainKernels::pool_backward(const Pool& pool, ConstView x, ConstView y_grad, View x_grad) {
  using namespace plain;
  const Window& w = pool.window;
  launch_by_channels(gpu_, w.channels, pool_gradients<4>, pool_gradients<1>, w.input().size(), pool, x, y_grad, x_grad);
}

}  // namespace effnet::kernels::cuda
