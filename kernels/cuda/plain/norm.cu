// Batch norm with its skips and activation. In each direction, one pass sums over every channel and settles the norm,
// and a second applies it. A thread takes four neighbouring channels, or one if they are no multiple of four.
#include "effnet/kernels/cuda/plain/columns.cuh"
#include "effnet/kernels/cuda/plain/plain.h"

namespace effnet::kernels::cuda {
namespace plain {
namespace {

// Each run is summed about its own first value. In fp64 its sums can then be moved to the common pivot 0.
template <int kWidth>
struct MomentsJob {
  using Total = Sums<2 * kWidth>;
  static constexpr int kRun = 32;
  NormActivate args;

  EFFNET_DEVICE Total partial(int64_t column, Rows rows) const {
    const auto fetch_row = [&](int64_t row) {
      return fetch<kWidth>(args.x, row * args.norm.channels + kWidth * column);
    };
    const Floats<kWidth> pivot = fetch_row(rows.first).values();
    Floats<kWidth> sum{}, sum_of_squares{};
    int length = 0;
    for_each_row(rows, fetch_row, [&](int64_t /*row*/, const Fetched<kWidth>& fetched) {
      const Floats<kWidth> x = fetched.values();
#pragma unroll
      for (int i = 0; i < kWidth; ++i) {
        const float centred = x[i] - pivot[i];
        sum[i] += centred;
        sum_of_squares[i] += centred * centred;
      }
      ++length;
    });
    Total total;
#pragma unroll
    for (int i = 0; i < kWidth; ++i) {
      const double plain_sum = sum[i] + double{pivot[i]} * length;
      total.value[2 * i] = plain_sum;
      total.value[2 * i + 1] = sum_of_squares[i] + pivot[i] * (sum[i] + plain_sum);
    }
    return total;
  }

  EFFNET_DEVICE void finish(int64_t column, const Total& total) const {
    const auto count = static_cast<double>(args.extent.rows());
#pragma unroll
    for (int i = 0; i < kWidth; ++i) {
      settle_forward(args.norm, kWidth * static_cast<int>(column) + i,
                     {count, 0, total.value[2 * i], total.value[2 * i + 1]});
    }
  }
};

EFFNET_DEVICE float keep_of(const float* keep, Extent extent, int64_t row) {
  return keep != nullptr ? keep[row / extent.pixels] : 1;
}

// What the activation is applied to.
template <int kWidth>
struct Argument {
  Floats<kWidth> scale, shift;

  EFFNET_DEVICE Argument(const Norm& norm, int c)
      : scale(load<kWidth>(norm.scale() + c)), shift(load<kWidth>(norm.shift() + c)) {}

  // With fmaf, so that the forward and the backward pass agree on its sign.
  EFFNET_DEVICE Floats<kWidth> operator()(const Floats<kWidth>& x, const Fetched<kWidth>& inner_skip) const {
    Floats<kWidth> sum = inner_skip.values();
#pragma unroll
    for (int i = 0; i < kWidth; ++i) sum[i] += fmaf(scale[i], x[i], shift[i]);
    return sum;
  }
};

// What both backward passes read.
template <int kWidth>
struct BackwardInputs {
  Fetched<kWidth> x, inner_skip, y_grad;

  static EFFNET_DEVICE BackwardInputs at(const NormActivateBackward& args, int64_t index) {
    return {fetch<kWidth>(args.x, index), fetch<kWidth>(args.inner_skip, index), fetch<kWidth>(args.y_grad, index)};
  }

  // The gradient of the activation's argument, which is also the inner skip's.
  EFFNET_DEVICE Floats<kWidth> gradient(const NormActivateBackward& args, int64_t row,
                                        const Floats<kWidth>& argument) const {
    const float keep = keep_of(args.keep, args.extent, row);
    Floats<kWidth> g = y_grad.values();
#pragma unroll
    for (int i = 0; i < kWidth; ++i) g[i] *= keep * slope(args.activation, argument[i]);
    return g;
  }
};

template <int kWidth>
struct GradientMomentsJob {
  using Total = Sums<2 * kWidth>;
  static constexpr int kRun = 32;
  NormActivateBackward args;

  EFFNET_DEVICE Total partial(int64_t column, Rows rows) const {
    const int c = kWidth * static_cast<int>(column), channels = args.norm.channels;
    const Argument<kWidth> argument(args.norm, c);
    const Floats<kWidth> mean = load<kWidth>(args.norm.mean() + c);
    Floats<kWidth> sum{}, centred_sum{};
    const auto fetch_row = [&](int64_t row) { return BackwardInputs<kWidth>::at(args, row * channels + c); };
    for_each_row(rows, fetch_row, [&](int64_t row, const BackwardInputs<kWidth>& inputs) {
      const Floats<kWidth> x = inputs.x.values(), g = inputs.gradient(args, row, argument(x, inputs.inner_skip));
      if (args.inner_skip_grad) store(args.inner_skip_grad, row * channels + c, g);
#pragma unroll
      for (int i = 0; i < kWidth; ++i) {
        sum[i] += g[i];
        centred_sum[i] += g[i] * (x[i] - mean[i]);
      }
    });
    Total total;
#pragma unroll
    for (int i = 0; i < kWidth; ++i) total.value[2 * i] = sum[i], total.value[2 * i + 1] = centred_sum[i];
    return total;
  }

  EFFNET_DEVICE void finish(int64_t column, const Total& total) const {
    const auto count = static_cast<double>(args.extent.rows());
#pragma unroll
    for (int i = 0; i < kWidth; ++i) {
      settle_backward(args.norm, kWidth * static_cast<int>(column) + i,
                      {count, total.value[2 * i], total.value[2 * i + 1]});
    }
  }
};

template <template <int> class Job, class Arguments>
void sum_channels(Gpu& gpu, const Arguments& args) {
  const int channels = args.extent.channels;
  gpu.scratch.reset();
  if (channels % 4 == 0) return reduce_columns(gpu, Job<4>{args}, {channels / 4, args.extent.rows(), channels / 4});
  reduce_columns(gpu, Job<1>{args}, {channels, args.extent.rows(), channels});
}

__global__ void __launch_bounds__(kThreads) settle_from_running_statistics(Norm norm) {
  const int64_t channel = begin_each();
  if (channel < norm.channels) settle_forward(norm, static_cast<int>(channel), {});
}

template <int kWidth>
__global__ void __launch_bounds__(kThreads) normalise(NormActivate args) {
  const int64_t index = kWidth * begin_each();
  if (index >= args.extent.size()) return;
  const auto x = fetch<kWidth>(args.x, index), inner = fetch<kWidth>(args.inner_skip, index),
             outer = fetch<kWidth>(args.outer_skip, index);
  const int64_t row = index / args.norm.channels;
  const float keep = keep_of(args.keep, args.extent, row);
  const Floats<kWidth> argument =
      Argument<kWidth>(args.norm, static_cast<int>(index - row * args.norm.channels))(x.values(), inner);
  Floats<kWidth> y = outer.values();
#pragma unroll
  for (int i = 0; i < kWidth; ++i) y[i] += keep * evaluate(args.activation, argument[i]);
  store(args.y, index, y);
}

template <int kWidth>
__global__ void __launch_bounds__(kThreads) normalise_backward(NormActivateBackward args) {
  const int64_t index = kWidth * begin_each();
  if (index >= args.extent.size()) return;
  const auto inputs = BackwardInputs<kWidth>::at(args, index);
  const Norm& norm = args.norm;
  const int64_t row = index / norm.channels;
  const int c = static_cast<int>(index - row * norm.channels);
  const Argument<kWidth> argument(norm, c);
  const auto via_variance = load<kWidth>(norm.via_variance() + c), via_mean = load<kWidth>(norm.via_mean() + c);
  const Floats<kWidth> x = inputs.x.values();
  Floats<kWidth> grad = inputs.gradient(args, row, argument(x, inputs.inner_skip));
#pragma unroll
  for (int i = 0; i < kWidth; ++i) grad[i] = argument.scale[i] * grad[i] + (via_variance[i] * x[i] + via_mean[i]);
  store(args.x_grad, index, grad);
}

}  // namespace
}  // namespace plain

void CudaPlainKernels::norm_activate(const NormActivate& args) {
  using namespace plain;
  const Extent extent = args.extent;
  if (!args.is_settled && args.norm.use_batch) sum_channels<MomentsJob>(gpu_, args);
  if (!args.is_settled && !args.norm.use_batch)
    launch_each(gpu_, settle_from_running_statistics, extent.channels, args.norm);
  launch_by_channels(gpu_, extent.channels, normalise<4>, normalise<1>, extent.size(), args);
}

void CudaPlainKernels::norm_activate_backward(const NormActivateBackward& args) {
  using namespace plain;
  sum_channels<GradientMomentsJob>(gpu_, args);
  if (!args.x_grad) return;
  launch_by_channels(gpu_, args.extent.channels, normalise_backward<4>, normalise_backward<1>, args.extent.size(),
                     args);
}

void CudaPlainKernels::batch_norm(Extent extent, const Norm& norm, const float* x, float* y) {
  norm_activate({.extent = extent, .norm = norm, .x = {x}, .y = {y}});
}

void CudaPlainKernels::batch_norm_backward(Extent extent, const Norm& norm, const float* x, const float* y_grad,
                                           float* x_grad) {
  norm_activate_backward({.extent = extent, .norm = norm, .x = {x}, .y_grad = {y_grad}, .x_grad = {x_grad}});
}

}  // namespace effnet::kernels::cuda
