// Sums and maxima along an axis, and batch norm, which is such a sum followed by a pass over the elements.
#include "effnet/kernels/cuda/plain/columns.cuh"
#include "effnet/kernels/cuda/plain/plain.h"

namespace effnet::kernels::cuda {
namespace plain {
namespace {

EFFNET_DEVICE const float* top_of_column(const Reduce& args, int64_t column) {
  return args.x + column / args.inner * args.length * args.inner + column % args.inner;
}

struct SumJob {
  using Total = Sums<1>;
  static constexpr int kRun = 32;
  Reduce args;

  EFFNET_DEVICE Total partial(int64_t column, Rows rows) const {
    const float* x = top_of_column(args, column);
    float sum = 0;
#pragma unroll 8
    for (int64_t row = rows.first; row < rows.end; row += rows.step) sum += x[row * args.inner];
    return {{sum}};
  }
  EFFNET_DEVICE void finish(int64_t column, const Total& total) const {
    args.y[column] = static_cast<float>(total.value[0]);
  }
};

struct MaxJob {
  struct Total {
    float value = -INFINITY;
    EFFNET_DEVICE void operator+=(const Total& other) { value = larger(value, other.value); }
  };
  static constexpr int kRun = 32;
  Reduce args;

  EFFNET_DEVICE Total partial(int64_t column, Rows rows) const {
    const float* x = top_of_column(args, column);
    Total total;
#pragma unroll 8
    for (int64_t row = rows.first; row < rows.end; row += rows.step) total += {x[row * args.inner]};
    return total;
  }
  EFFNET_DEVICE void finish(int64_t column, const Total& total) const { args.y[column] = total.value; }
};

// Each run is summed about its own first value. In fp64 its sums can then be moved to the common pivot 0.
struct MomentsJob {
  using Total = Sums<2>;
  static constexpr int kRun = 32;
  Norm norm;
  const float* x;
  int64_t count;

  EFFNET_DEVICE Total partial(int64_t channel, Rows rows) const {
    const float pivot = x[rows.first * norm.channels + channel];
    float sum = 0, sum_of_squares = 0;
    int length = 0;
#pragma unroll 8
    for (int64_t row = rows.first; row < rows.end; row += rows.step, ++length) {
      const float centred = x[row * norm.channels + channel] - pivot;
      sum += centred;
      sum_of_squares += centred * centred;
    }
    const double plain_sum = sum + double{pivot} * length;
    return {{plain_sum, sum_of_squares + pivot * (sum + plain_sum)}};
  }
  EFFNET_DEVICE void finish(int64_t channel, const Total& total) const {
    settle_forward(norm, static_cast<int>(channel), {static_cast<double>(count), 0, total.value[0], total.value[1]});
  }
};

struct GradientMomentsJob {
  using Total = Sums<2>;
  static constexpr int kRun = 32;
  Norm norm;
  const float *x, *y_grad;
  int64_t count;

  EFFNET_DEVICE Total partial(int64_t channel, Rows rows) const {
    const float mean = norm.mean()[channel];
    float sum = 0, centred_sum = 0;
#pragma unroll 4
    for (int64_t row = rows.first; row < rows.end; row += rows.step) {
      const int64_t at = row * norm.channels + channel;
      sum += y_grad[at];
      centred_sum += y_grad[at] * (x[at] - mean);
    }
    return {{sum, centred_sum}};
  }
  EFFNET_DEVICE void finish(int64_t channel, const Total& total) const {
    settle_backward(norm, static_cast<int>(channel), {static_cast<double>(count), total.value[0], total.value[1]});
  }
};

__global__ void __launch_bounds__(kThreads) settle_from_running_statistics(Norm norm) {
  const int64_t channel = begin_each();
  if (channel < norm.channels) settle_forward(norm, static_cast<int>(channel), {});
}

template <int kWidth>
__global__ void __launch_bounds__(kThreads) normalise(Norm norm, int64_t count, const float* x, float* y) {
  const int64_t index = kWidth * begin_each();
  if (index >= count) return;
  const int c = static_cast<int>(index % norm.channels);
  const auto scale = load<kWidth>(norm.scale() + c), shift = load<kWidth>(norm.shift() + c);
  auto values = load<kWidth>(x + index);
#pragma unroll
  for (int i = 0; i < kWidth; ++i) values[i] = scale[i] * values[i] + shift[i];
  store(y + index, values);
}

template <int kWidth>
__global__ void __launch_bounds__(kThreads)
    normalise_backward(Norm norm, int64_t count, const float* x, const float* y_grad, float* x_grad) {
  const int64_t index = kWidth * begin_each();
  if (index >= count) return;
  const int c = static_cast<int>(index % norm.channels);
  const auto p = load<kWidth>(norm.scale() + c), r = load<kWidth>(norm.r() + c), t = load<kWidth>(norm.t() + c);
  const auto values = load<kWidth>(x + index);
  auto grads = load<kWidth>(y_grad + index);
#pragma unroll
  for (int i = 0; i < kWidth; ++i) grads[i] = p[i] * grads[i] + (r[i] * values[i] + t[i]);
  store(x_grad + index, grads);
}

Columns channels_of(Extent extent) { return {extent.channels, extent.rows(), extent.channels}; }

Columns columns_of(const Reduce& args) { return {args.outer * args.inner, args.length, args.inner}; }

}  // namespace

void sum_columns(Gpu& gpu, const Reduce& args) { reduce_columns(gpu, SumJob{args}, columns_of(args)); }

}  // namespace plain

void CudaPlainKernels::reduce(const Reduce& args) {
  gpu_.scratch.reset();
  if (args.op == Reduction::sum) {
    plain::sum_columns(gpu_, args);
  } else {
    plain::reduce_columns(gpu_, plain::MaxJob{args}, plain::columns_of(args));
  }
}

void CudaPlainKernels::batch_norm(Extent extent, const Norm& norm, const float* x, float* y) {
  using namespace plain;
  gpu_.scratch.reset();
  if (norm.use_batch) {
    reduce_columns(gpu_, MomentsJob{norm, x, extent.rows()}, channels_of(extent));
  } else {
    launch_each(gpu_, settle_from_running_statistics, extent.channels, norm);
  }
  const int width = extent.channels % 4 == 0 ? 4 : 1;
  launch_each(gpu_, width == 4 ? normalise<4> : normalise<1>, extent.size() / width, norm, extent.size(), x, y);
}

void CudaPlainKernels::batch_norm_backward(Extent extent, const Norm& norm, const float* x, const float* y_grad,
                                           float* x_grad) {
  using namespace plain;
  gpu_.scratch.reset();
  reduce_columns(gpu_, GradientMomentsJob{norm, x, y_grad, extent.rows()}, channels_of(extent));
  if (x_grad == nullptr) return;
  const int width = extent.channels % 4 == 0 ? 4 : 1;
  launch_each(gpu_, width == 4 ? normalise_backward<4> : normalise_backward<1>, extent.size() / width, norm,
              extent.size(), x, y_grad, x_grad);
}

}  // namespace effnet::kernels::cuda
