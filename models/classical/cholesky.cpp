#include "effnet/models/classical/cholesky.h"

#include <Eigen/Cholesky>
#include <algorithm>

#include "effnet/kernels/platform/error.h"
#include "effnet/layers/ops/ops.h"
#include "effnet/tensor/parallel.h"

namespace effnet::classical {
namespace {

constexpr int64_t kStripWidth = 128;

// They share the matrix's values.
Tensor rows_between(const Tensor& matrix, int64_t begin, int64_t end) {
  return matrix.alias({end - begin, matrix.size(1)}, begin * matrix.size(1));
}
Tensor rows_from(const Tensor& matrix, int64_t begin) { return rows_between(matrix, begin, matrix.size(0)); }

// From the diagonal down.
Tensor strip_of(const Cholesky::Entries& entries, int64_t size, int64_t first) {
  const int64_t height = size - first, width = std::min(kStripWidth, height);
  Tensor strip = Tensor::empty({height, width});
  float* values = strip.mutable_data();
  for_each_item(kernels::ceil_div(height, width), [&](int64_t square) {
    for (int64_t row = square * width; row < std::min(height, (square + 1) * width); ++row)
      entries(first + row, first, {values + row * width, static_cast<size_t>(width)});
  });
  return strip;
}

Tensor inverse_factor(const Tensor& square) {
  using RowMajor = Eigen::Matrix<float, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;
  const int64_t size = square.size(0);
  const Eigen::LLT<Eigen::MatrixXf> factor(RowMajor::Map(square.data(), size, size));
  if (factor.info() != Eigen::Success) throw Error("a covariance matrix is not positive definite");
  Eigen::MatrixXf columns = Eigen::MatrixXf::Identity(size, size);
  factor.matrixL().solveInPlace(columns);
  Tensor inverse = Tensor::empty({size, size});
  RowMajor::Map(inverse.mutable_data(), size, size) = columns;
  return inverse;
}

}  // namespace

Cholesky::Cholesky(int64_t size, const Entries& entries) {
  for (int64_t first = 0; first < size; first += kStripWidth) {
    Tensor strip = strip_of(entries, size, first);
    const int64_t height = strip.size(0), width = strip.size(1);
    for (const Strip& earlier : strips_) {
      const Tensor beside = rows_from(earlier.below, earlier.below.size(0) - height);
      strip = strip - matmul(beside, rows_between(beside, 0, width), {.b = true});
    }
    const Tensor inverse = inverse_factor(rows_between(strip, 0, width));
    strips_.push_back({inverse, height > width ? matmul(rows_from(strip, width), inverse, {.b = true}) : Tensor()});
  }
}

// From the top down: each square gives its rows of the result, whose share is then taken from the rows below.
Tensor Cholesky::whiten(const Tensor& x) const {
  std::vector<Tensor> parts;
  Tensor rest = x;
  for (const Strip& strip : strips_) {
    const int64_t width = strip.inverse.size(0);
    parts.push_back(matmul(strip.inverse, rows_between(rest, 0, width)));
    if (strip.below) rest = rows_from(rest, width) - matmul(strip.below, parts.back());
  }
  return concatenate(parts, 0);
}

// B^-1 = L^-T L^-1, and L^T is solved from the bottom up.
Tensor Cholesky::solve(const Tensor& x) const {
  const Tensor white = whiten(x);
  Tensor solved;
  for (int64_t i = std::ssize(strips_) - 1; i >= 0; --i) {
    const Strip& strip = strips_[i];
    Tensor part = rows_between(white, i * kStripWidth, i * kStripWidth + strip.inverse.size(0));
    if (strip.below) part = part - matmul(strip.below, solved, {.a = true});
    part = matmul(strip.inverse, part, {.a = true});
    solved = strip.below ? concatenate({part, solved}, 0) : part;
  }
  return solved;
}

}  // namespace effnet::classical
