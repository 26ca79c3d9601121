// Sums and maxima along an axis, and two things that are made of such sums: small matrix products and batch norm.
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

// A column is one element of c, and its rows are the terms of that element's sum.
struct ProductJob {
  using Total = Sums<1>;
  static constexpr int kRun = 64;
  Matmul args;

  EFFNET_DEVICE Total partial(int64_t column, Rows rows) const {
    const int element = static_cast<int>(column), j = element % args.n, line = element / args.n;
    const int i = line % args.m, product = line / args.m;
    const float* a = args.a + product * args.m * args.k + (args.transpose_a ? i : i * args.k);
    const float* b = args.b + product * args.k * args.n + (args.transpose_b ? j * args.k : j);
    const int a_step = args.transpose_a ? args.m : 1, b_step = args.transpose_b ? 1 : args.n;
    float sum = 0;
#pragma unroll 8
    for (int64_t l = rows.first; l < rows.end; l += rows.step) sum += a[l * a_step] * b[l * b_step];
    return {{sum}};
  }
  EFFNET_DEVICE void finish(int64_t column, const Total& total) const {
    args.c[column] = static_cast<float>(total.value[0]);
  }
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

// With fmaf, so that the forward and the backward pass agree on its sign.
EFFNET_DEVICE float normalised(float x, float scale, float shift) { return fmaf(scale, x, shift); }

EFFNET_DEVICE float keep_of(const float* keep, Extent extent, int64_t row) {
  return keep != nullptr ? keep[row / extent.pixels] : 1;
}

// The gradient of the activation's argument is also the inner skip's.
struct GradientMomentsJob {
  using Total = Sums<2>;
  static constexpr int kRun = 32;
  NormActivateBackward args;

  EFFNET_DEVICE Total partial(int64_t channel, Rows rows) const {
    const Norm& norm = args.norm;
    const float mean = norm.mean()[channel], scale = norm.scale()[channel], shift = norm.shift()[channel];
    float sum = 0, centred_sum = 0;
#pragma unroll 4
    for (int64_t row = rows.first; row < rows.end; row += rows.step) {
      const int64_t at = row * norm.channels + channel;
      const float x = args.x.as<float>()[at], skip = args.inner_skip ? args.inner_skip.as<float>()[at] : 0;
      const float grad = keep_of(args.keep, args.extent, row) * args.y_grad.as<float>()[at] *
                         slope(args.activation, normalised(x, scale, shift) + skip);
      if (args.inner_skip_grad) args.inner_skip_grad.as<float>()[at] = grad;
      sum += grad;
      centred_sum += grad * (x - mean);
    }
    return {{sum, centred_sum}};
  }
  EFFNET_DEVICE void finish(int64_t channel, const Total& total) const {
    const auto count = static_cast<double>(args.extent.rows());
    settle_backward(args.norm, static_cast<int>(channel), {count, total.value[0], total.value[1]});
  }
};

__global__ void __launch_bounds__(kThreads) settle_from_running_statistics(Norm norm) {
  const int64_t channel = begin_each();
  if (channel < norm.channels) settle_forward(norm, static_cast<int>(channel), {});
}

template <int kWidth>
__global__ void __launch_bounds__(kThreads) normalise(NormActivate args) {
  const int64_t index = kWidth * begin_each();
  if (index >= args.extent.size()) return;
  const int c = static_cast<int>(index % args.norm.channels);
  const float keep = keep_of(args.keep, args.extent, index / args.norm.channels);
  const auto scale = load<kWidth>(args.norm.scale() + c), shift = load<kWidth>(args.norm.shift() + c);
  const auto inner = load_or_zero<kWidth>(args.inner_skip, index), outer = load_or_zero<kWidth>(args.outer_skip, index);
  auto values = load<kWidth>(args.x.as<float>() + index);
#pragma unroll
  for (int i = 0; i < kWidth; ++i) {
    values[i] = keep * evaluate(args.activation, normalised(values[i], scale[i], shift[i]) + inner[i]) + outer[i];
  }
  store(args.y.as<float>() + index, values);
}

template <int kWidth>
__global__ void __launch_bounds__(kThreads) normalise_backward(NormActivateBackward args) {
  const int64_t index = kWidth * begin_each();
  if (index >= args.extent.size()) return;
  const Norm& norm = args.norm;
  const int c = static_cast<int>(index % norm.channels);
  const float keep = keep_of(args.keep, args.extent, index / norm.channels);
  const auto scale = load<kWidth>(norm.scale() + c), shift = load<kWidth>(norm.shift() + c);
  const auto via_variance = load<kWidth>(norm.via_variance() + c), via_mean = load<kWidth>(norm.via_mean() + c);
  const auto values = load<kWidth>(args.x.as<float>() + index), inner = load_or_zero<kWidth>(args.inner_skip, index);
  auto grads = load<kWidth>(args.y_grad.as<float>() + index);
#pragma unroll
  for (int i = 0; i < kWidth; ++i) {
    const float g = keep * grads[i] * slope(args.activation, normalised(values[i], scale[i], shift[i]) + inner[i]);
    grads[i] = scale[i] * g + (via_variance[i] * values[i] + via_mean[i]);
  }
  store(args.x_grad.as<float>() + index, grads);
}

Columns channels_of(Extent extent) { return {extent.channels, extent.rows(), extent.channels}; }

void run_norm(Gpu& gpu, const NormActivate& args) {
  const Extent extent = args.extent;
  gpu.scratch.reset();
  if (args.norm.use_batch) {
    reduce_columns(gpu, MomentsJob{args.norm, args.x.as<float>(), extent.rows()}, channels_of(extent));
  } else {
    launch_each(gpu, settle_from_running_statistics, extent.channels, args.norm);
  }
  const int width = extent.channels % 4 == 0 ? 4 : 1;
  launch_each(gpu, width == 4 ? normalise<4> : normalise<1>, extent.size() / width, args);
}

void run_norm_backward(Gpu& gpu, const NormActivateBackward& args) {
  gpu.scratch.reset();
  reduce_columns(gpu, GradientMomentsJob{args}, channels_of(args.extent));
  if (!args.x_grad) return;
  const int width = args.extent.channels % 4 == 0 ? 4 : 1;
  launch_each(gpu, width == 4 ? normalise_backward<4> : normalise_backward<1>, args.extent.size() / width, args);
}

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

// A small head has little work for cuBLAS's tiles, and is no reason to load half a gigabyte of library.
void CudaPlainKernels::matmul(const Matmul& args) {
  constexpr double kFewMultiplications = 1 << 22;
  const int64_t elements = int64_t{args.batch} * args.m * args.n;
  if (static_cast<double>(elements) * args.k > kFewMultiplications || gpu_.forced_variant >= 0) {
    return blas_.multiply(args);
  }
  gpu_.scratch.reset();
  plain::reduce_columns(gpu_, plain::ProductJob{args}, {elements, args.k, args.transpose_b ? 1 : args.n});
}

void CudaPlainKernels::batch_norm(Extent extent, const Norm& norm, const float* x, float* y) {
  plain::run_norm(gpu_, {.extent = extent, .norm = norm, .x = {x}, .y = {y}});
}

void CudaPlainKernels::batch_norm_backward(Extent extent, const Norm& norm, const float* x, const float* y_grad,
                                           float* x_grad) {
  plain::run_norm_backward(gpu_, {.extent = extent, .norm = norm, .x = {x}, .y_grad = {y_grad}, .x_grad = {x_grad}});
}

void CudaPlainKernels::norm_activate(const NormActivate& args) { plain::run_norm(gpu_, args); }
void CudaPlainKernels::norm_activate_backward(const NormActivateBackward& args) {
  plain::run_norm_backward(gpu_, args);
}

}  // namespace effnet::kernels::cuda
