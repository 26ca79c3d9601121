// A layout says where in the matrix the i-th of the eight values of each 16-byte piece comes from, and a thread
// gathers one piece.
#include "effnet/kernels/cuda/folded/packing.h"
#include "effnet/kernels/cuda/plain/each.cuh"

namespace effnet::kernels::cuda::folded {
namespace {

struct Position {
  int row, column;
};

EFFNET_DEVICE float value_at(const Matrix& matrix, Position p) {
  if (p.column >= matrix.columns || p.row > matrix.rows) return 0;
  if (p.row == matrix.rows) return matrix.bias != nullptr ? matrix.scale * matrix.bias[p.column] : matrix.default_bias;
  if (matrix.values == nullptr) return p.row == p.column ? matrix.scale : 0;
  return matrix.scale * matrix.values[p.row * matrix.row_stride + p.column * matrix.column_stride];
}

struct InRows {
  int columns;

  EFFNET_DEVICE Position operator()(int piece, int i) const {
    return {(8 * piece + i) / columns, (8 * piece + i) % columns};
  }
};

// As the left operand of mma. A lane's results lie in tile rows lane / 4 and lane / 4 + 8. These are given the matrix
// rows 2 (lane / 4) and the next, so that a thread ends up with two neighbouring channels.
struct LeftOperand {
  int column_tiles;
  OtherOperand other;

  EFFNET_DEVICE Position operator()(int piece, int i) const {
    const int lane = piece % kWarpLanes, tile = piece / kWarpLanes % column_tiles;
    const int row = piece / kWarpLanes / column_tiles * 16 + lane / 4 * 2 + i / 2 % 2, of_four = i / 4 * 2 + i % 2;
    if (other == OtherOperand::ldmatrix) return {row, 16 * tile + lane % 4 * 2 + i / 4 * 8 + i % 2};
    if (other == OtherOperand::four_in_a_row) return {row, 16 * tile + lane % 4 * 4 + of_four};
    return {row, tile / 2 * kChunk + lane % 4 * 8 + tile % 2 * 4 + of_four};
  }
};

// As the right operand, in tiles of 8 rows by one chunk. Two tiles interleave, so that a lane's results are four
// channels in a row.
struct RightOperand {
  int chunks;

  EFFNET_DEVICE Position operator()(int piece, int i) const {
    const int lane = piece % kWarpLanes, chunk = piece / kWarpLanes % chunks, tile = piece / kWarpLanes / chunks;
    return {tile / 2 * 16 + lane / 8 * 4 + tile % 2 * 2 + lane / 4 % 2, kChunk * chunk + lane % 4 * 8 + i};
  }
};

template <class Number, class Layout>
__global__ void __launch_bounds__(plain::kThreads) pack_pieces(Matrix matrix, Layout layout, int pieces, Number* to) {
  const int piece = static_cast<int>(plain::begin_each());
  if (piece >= pieces) return;
  plain::Packet<Number, 8> packed;
#pragma unroll
  for (int i = 0; i < 8; ++i) packed[i] = plain::rounded_to<Number>(value_at(matrix, layout(piece, i)));
  plain::store(to + int64_t{8} * piece, packed);
}

template <class Number, class Layout>
const void* pack(Shelf& shelf, const Matrix& matrix, Layout layout, int pieces) {
  Number* const to = shelf.take<Number>(size_t{8} * pieces);
  plain::launch_each(shelf.gpu(), pack_pieces<Number, Layout>, pieces, matrix, layout, pieces, to);
  shelf.gpu().stream.for_other_work();  // the folded kernels read weights before they wait for the previous kernel
  return to;
}

template <class Number>
const void* pack_in_rows(Shelf& shelf, const Matrix& matrix) {
  return pack<Number>(shelf, matrix, InRows{matrix.columns}, 2 * ceil_div((matrix.rows + 1) * matrix.columns, 16));
}

}  // namespace

const LaneWeights* pack_left_operand(Shelf& shelf, const Matrix& matrix, OtherOperand other) {
  const int column_tiles =
      other == OtherOperand::eight_in_a_row ? 2 * ceil_div(matrix.columns, kChunk) : ceil_div(matrix.columns, 16);
  const int pieces = ceil_div(matrix.rows, 16) * column_tiles * kWarpLanes;
  return static_cast<const LaneWeights*>(pack<f16>(shelf, matrix, LeftOperand{column_tiles, other}, pieces));
}

const LaneWeights* pack_right_operand(Shelf& shelf, const Matrix& matrix) {
  const int chunks = ceil_div(matrix.columns, kChunk), pieces = 2 * ceil_div(matrix.rows, 16) * chunks * kWarpLanes;
  return static_cast<const LaneWeights*>(pack<f16>(shelf, matrix, RightOperand{chunks}, pieces));
}

const float* pack_rows(Shelf& shelf, const Matrix& matrix) {
  return static_cast<const float*>(pack_in_rows<float>(shelf, matrix));
}

const uint32_t* pack_rows_of_pairs(Shelf& shelf, const Matrix& matrix) {
  return static_cast<const uint32_t*>(pack_in_rows<f16>(shelf, matrix));
}

}  // namespace effnet::kernels::cuda::folded
