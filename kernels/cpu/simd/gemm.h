// The one matrix product, under every pointwise, dense and full convolution and their gradients:
//
//   c[i,j] = sum over k of a[i,k] b[k,j] + addend[i,j]
//
// tiles.h multiplies one panel of b. Here, two drivers share the rows of a tensor among threads, a strip at a time. A
// prologue prepares each strip and an epilogue sees each piece of the result, both while it is in cache: that is all
// there is to fusion on a CPU.
#pragma once

#include "effnet/kernels/cpu/simd/tiles.h"

HWY_BEFORE_NAMESPACE();
namespace effnet::kernels::cpu::HWY_NAMESPACE {

// Fewer rows than this do not pay for fetching a panel.
constexpr int64_t kFewestRows = 48;
// Tasks share columns in multiples of this: whole panels and whole cache lines. EfficientNet widens a multiple of 8
// channels sixfold, so it divides those evenly.
constexpr int64_t kColumnGroup = 48;

// b as [panels][depth][kPanel], padded with zeros, so that the product reads it from start to end.
struct Packed {
  const float* data = nullptr;
  int64_t depth = 0, columns = 0;
  int64_t whole_depth = depth;  // of the matrix that these are some rows of

  static int64_t size(int64_t depth, int64_t columns) { return depth * round_up(columns, kPanel); }
  Input panel(int64_t first_column) const { return {data + first_column * whole_depth, kPanel}; }
  Packed rows(Range some) const { return {data + some.begin * kPanel, some.size(), columns, whole_depth}; }
};

Packed pack(Strided b, int64_t depth, int64_t columns, float* memory, Workspace& workspace);
inline Packed pack(Strided b, int64_t depth, int64_t columns, Scratch& scratch, Workspace& workspace) {
  return pack(b, depth, columns, scratch.take(Packed::size(depth, columns)), workspace);
}
// A layer's weight[outputs][inputs], for its forward pass.
inline Packed pack_weight(const float* weight, int64_t inputs, int64_t outputs, Scratch& scratch,
                          Workspace& workspace) {
  return pack({weight, 1, inputs}, inputs, outputs, scratch, workspace);
}

// One thread's product. c and addend start at the first of `columns`, which is the start of a panel.
struct Product {
  int64_t rows;
  Range columns;
  Strided a;
  Packed b;
  Output c;
  Input addend;  // may be null, may be c, and is a bias if its stride is 0
};

void multiply(const Product& product, Lookahead& ahead);

// The chunks of rows that tasks take. Without a prologue to repeat, tasks also share out the columns if they are many.
Split row_chunks(int64_t rows, int64_t shared_columns = 0);

// A product with many rows, on all threads.
struct TallProduct {
  Split chunks;
  Strided a;  // or, in its place, a prologue that writes these rows of a into a tile:
  Callback<void(Range rows, Output tile)> prologue;
  Packed b;
  Output c;
  Input addend;
  Callback<void(int64_t chunk, Range rows, Range columns)> epilogue;  // may be null
  Streams streams;  // what the prologue reads, unless it streams for itself
};

void multiply(const TallProduct& product, Workspace& workspace);

// The tasks of a weight's gradient: each takes a chunk of the rows and a group of the wide tensor's columns.
struct GradientPlan {
  int64_t narrow_columns, wide_columns;
  Split groups, chunks;

  // With `whole_rows` there is one group.
  GradientPlan(int64_t rows, int64_t narrow_columns, int64_t wide_columns, bool whole_rows = false);
};

// The gradient of a weight, which sums over all rows of two tensors: grad[i,j] = sum over r of narrow[r,i] wide[r,j].
// Each chunk has a product of its own, and these are then added in order.
struct WeightGradient {
  struct Strip {
    int64_t chunk;
    Range rows, columns;
    Output tile;  // starts at the first of these rows and columns
  };

  GradientPlan plan;
  Input narrow;  // or, in its place:
  Callback<void(Range rows, Output tile)> narrow_prologue;
  Callback<void(const Strip&, Lookahead&)> wide_prologue;  // fills the tile
  Streams streams;                                         // those as wide as `wide` that the prologue touches
  float* grad;                                             // added to; if null, only the prologues run
  bool transposed = false;                                 // grad is [wide][narrow]
};

void multiply(const WeightGradient& gradient, Workspace& workspace);

// For products with a single row, where packing would cost more than it saves.
float dot(const float* a, const float* b, int64_t count);
// y += the sum over i of factors[i][0] x[i]
void add_rows(Input x, Input factors, int64_t rows, float* y, int64_t count);
// y += factor x
void add_scaled(float factor, const float* x, float* y, int64_t count);

}  // namespace effnet::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
