// Sums and maxima along an axis, and small matrix products, which are made of such sums.
#include "effnet/kernels/cuda/plain/columns.cuh"
#include "effnet/kernels/cuda/plain/plain.h"

namespace effnet::kernels::cuda {
namespace plain {
namespace {

template <class Use>
EFFNET_DEVICE void for_each_value(const Reduce& args, int64_t column, Rows rows, const Use& use) {
  const int64_t top = column / args.inner * args.length * args.inner + column % args.inner;
  for_each_row(
      rows, [&](int64_t row) { return fetch<1>(args.x, top + row * args.inner); },
      [&](int64_t /*row*/, const Fetched<1>& x) { use(x.values()[0]); });
}

struct SumJob {
  using Total = Sums<1>;
  static constexpr int kRun = 32;
  Reduce args;

  EFFNET_DEVICE Total partial(int64_t column, Rows rows) const {
    float sum = 0;
    for_each_value(args, column, rows, [&](float x) { sum += x; });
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
    Total total;
    for_each_value(args, column, rows, [&](float x) { total += {x}; });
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
    return blas_.multiply(
        {args.batch, args.m, args.n, args.k, args.transpose_a, args.transpose_b, {args.a}, {args.b}, {args.c}});
  }
  gpu_.scratch.reset();
  plain::reduce_columns(gpu_, plain::ProductJob{args}, {elements, args.k, args.transpose_b ? 1 : args.n});
}

}  // namespace effnet::kernels::cuda
