// The inner loops of the matrix product c = a b + addend, for one narrow panel of b. See gemm.h for the rest.
//
// A tile of c, a few rows by three vectors, stays in registers while k runs. Each step loads one row of b's panel and
// broadcasts one number from each row of a: 7 loads for 12 multiply-adds with 16 registers, 11 for 24 with 32. The
// panel stays in the first-level cache while the tile moves down the rows. As a is only broadcast it is read in place,
// whatever its strides.
#pragma once

#include "effnet/kernels/cpu/simd/vector.h"

HWY_BEFORE_NAMESPACE();
namespace effnet::kernels::cpu::HWY_NAMESPACE {

constexpr int64_t kPanel = 3 * kLanes;
constexpr int64_t kTileRows = kRegisters / 4;

// Element (i, j) is data[i * row_stride + j * column_stride].
struct Strided {
  const float* data = nullptr;
  int64_t row_stride = 0, column_stride = 1;

  static Strided of(Input rows) { return {rows.data, rows.stride, 1}; }
  Strided transposed() const { return {data, column_stride, row_stride}; }
  Strided from(int64_t row, int64_t column = 0) const {
    return {data + row * row_stride + column * column_stride, row_stride, column_stride};
  }
};

// At most one panel. b has room for whole vectors.
struct Panel {
  int64_t rows, columns, depth;
  Strided a;
  Input b;
  Output c;
  Input addend;
  // With nothing else to ask for, each step of k asks for so many bytes of the next b.
  const float* wanted = nullptr;
  int64_t wanted_step = 0;
};

void multiply_panel(const Panel& panel, Lookahead& ahead);

}  // namespace effnet::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
