// What both GEMM kernels are built from: 16 x 16 tiles for the tensor cores, and a copier of larger ones.
#pragma once

#include "effnet/kernels/cuda/fused/gemm_plan.h"
#include "effnet/kernels/cuda/fused/values.cuh"

namespace effnet::kernels::cuda::fused {

// A 16 x 16 tile of fp32. value[2 i] and value[2 i + 1] lie where pair[i] of an A fragment does: in row
// lane / 4 + 8 (i % 2), columns 2 (lane % 4) + 8 (i / 2) and the next. So a result can feed the next product as it is.
struct Accumulator {
  float value[8] = {};

  EFFNET_DEVICE void add_product(const Fragment& a, const Fragment& b) {
    mma_16x8x16<real16>(value, a, b.pair[0], b.pair[1]);
    mma_16x8x16<real16>(value + 4, a, b.pair[2], b.pair[3]);
  }
};

EFFNET_DEVICE Accumulator widen(const Fragment& a) {
  Accumulator tile;
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    tile.value[2 * i] = first_of<real16>(a.pair[i]);
    tile.value[2 * i + 1] = second_of<real16>(a.pair[i]);
  }
  return tile;
}

// An operand of C[m][n] += A[m][k] B[k][n], named after how it lies in shared memory (row index first).
enum class Operand : uint8_t { a_mk, a_km, b_nk, b_kn };

// Moves 16 x 16 tiles between a matrix in shared memory and fragments. `stage` is an offset in bytes.
template <Operand kOperand>
class TileView {
  static constexpr bool kTransposed = kOperand == Operand::a_km || kOperand == Operand::b_kn;
  static constexpr bool kQuartersGoDown = kOperand == Operand::a_mk || kOperand == Operand::b_kn;

 public:
  EFFNET_DEVICE TileView(SharedAddress matrix, int row_bytes) : stride_(row_bytes) {
    const int second = lane_id() & 8, third = (lane_id() & 16) / 2;
    const int row = lane_id() % 8 + (kQuartersGoDown ? second : third), column = kQuartersGoDown ? third : second;
    lane_address_ = pinned(matrix + row * stride_ + 2 * column);
  }

  EFFNET_DEVICE Fragment load(int stage, int row, int column) const {
    return kTransposed ? load_matrices_transposed(at(stage, row, column)) : load_matrices(at(stage, row, column));
  }
  EFFNET_DEVICE void store(int stage, int row, int column, const Fragment& fragment) const {
    static_assert(kTransposed);
    store_matrices_transposed(at(stage, row, column), fragment);
  }

 private:
  EFFNET_DEVICE SharedAddress at(int stage, int row, int column) const {
    return lane_address_ + stage + row * stride_ + 2 * column;
  }

  SharedAddress lane_address_;
  int stride_;
};

// A matrix in global memory. It has fewer than 2^32 elements, so offsets are unsigned and cost half the instructions.
template <class T>
struct GlobalMatrix {
  T* data;
  int rows, columns;

  EFFNET_DEVICE unsigned at(int row, int column) const { return static_cast<unsigned>(row) * columns + column; }
};

// Adds so many columns of the matrix, from (row, column) on, to tiles side by side. Rows past the matrix repeat its
// last. A lane loads four columns at once, and a product with a permutation matrix both widens them and moves them to
// their places.
template <int kTiles>
EFFNET_DEVICE void add_tiles(Accumulator (&tiles)[kTiles], const GlobalMatrix<const real16>& matrix, int row,
                             int column, int columns) {
  const int lane_column = lane_id() % 4 * 4;
  Fragment permutation;
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const int from = lane_column + i % 2 * 2, to = lane_id() / 4 + i / 2 * 8;
    permutation.pair[i] = pack_pair<real16>(from == to ? 1 : 0, from + 1 == to ? 1 : 0);
  }
  const auto lane_row = [&](int below) {
    return matrix.data + matrix.at(min(row + lane_id() / 4 + below, matrix.rows - 1), column + lane_column);
  };
  const real16 *const upper = lane_row(0), *const lower = lane_row(8);
#pragma unroll
  for (int n = 0; n < kTiles; ++n) {
    const bool real = 16 * n < columns - lane_column;
    const uint2 a = real ? read<uint2>(upper + 16 * n) : uint2{}, b = real ? read<uint2>(lower + 16 * n) : uint2{};
    tiles[n].add_product({{a.x, b.x, a.y, b.y}}, permutation);
  }
}

// Neighbouring lanes first trade a pair, so that each stores 8 bytes and one instruction fills whole 32-byte sectors.
EFFNET_DEVICE void store_tile(const GlobalMatrix<real16>& matrix, int row, int column, const Accumulator& tile) {
  const bool odd = (lane_id() & 1) != 0;
  const int lane_column = (lane_id() & 2) * 2 + (odd ? 8 : 0);
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const uint32_t left = pack_pair<real16>(tile.value[2 * half], tile.value[2 * half + 1]);
    const uint32_t right = pack_pair<real16>(tile.value[2 * half + 4], tile.value[2 * half + 5]);
    const uint32_t traded = shuffle_xor(odd ? left : right, 1);
    const int y = row + lane_id() / 4 + 8 * half;
    store_if(y < matrix.rows && column + lane_column < matrix.columns, matrix.data + matrix.at(y, lane_column) + column,
             odd ? uint2{traded, right} : uint2{left, traded});
  }
}

// Rows of a matrix in shared memory.
struct SharedRows {
  SharedAddress address;
  int stride, count;
};

// Copies a tile that is `width` wide into shared memory, 16 bytes a thread, with zeros outside the matrix. A thread
// keeps its column and steps down the rows, so a row must not have more copies than the block has threads.
template <class T, int kBatch = 1>
struct TileCopier {
  static constexpr int kPerCopy = 16 / sizeof(T);
  int first_row, column, row_step;

  EFFNET_DEVICE explicit TileCopier(int width) {
    const unsigned per_row = width / kPerCopy;
    const int row = threadIdx.x / per_row;
    row_step = warp_uniform(blockDim.x / per_row);
    first_row = pinned(row < row_step ? row : 1 << 16);  // the threads that are left over copy nothing
    column = pinned(threadIdx.x % per_row * kPerCopy);
  }

  // A second matrix of the same shape, which shares the arithmetic on the indices.
  struct Twin {
    const T* data = nullptr;  // null for none
    int distance = 0;         // of its tile from the first, in bytes
  };

  template <bool kWithTwin = false>
  EFFNET_DEVICE void copy(const SharedRows& tile, const GlobalMatrix<const T>& matrix, int row_begin, int column_begin,
                          Twin twin = {}) const {
    SharedAddress to = tile.address + first_row * tile.stride + column * int{sizeof(T)};
    unsigned from = matrix.at(row_begin + first_row, column_begin + column);
    const int real_rows = column_begin + column < matrix.columns ? matrix.rows - row_begin : 0;
#pragma unroll 1
    for (int row = first_row; row < tile.count;) {
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        copy_async(to, matrix.data + from, row < real_rows, row < tile.count);
        if constexpr (kWithTwin)
          copy_async(to + twin.distance, twin.data + from, row < real_rows, row < tile.count && twin.data != nullptr);
        row += row_step;
        to += row_step * tile.stride;
        from += row_step * matrix.columns;
      }
    }
  }

  // Asks L2 for what that copy would read.
  EFFNET_DEVICE void prefetch(int rows, const GlobalMatrix<const T>& matrix, int row_begin, int column_begin) const {
    const int real_rows = column_begin + column < matrix.columns ? min(rows, matrix.rows - row_begin) : 0;
    unsigned from = matrix.at(row_begin + first_row, column_begin + column);
#pragma unroll 1
    for (int row = first_row; row < real_rows; row += row_step, from += row_step * matrix.columns) {
      prefetch_to_l2(matrix.data + from);
    }
  }
};

}  // namespace effnet::kernels::cuda::fused
