// How the folded kernels want their weights: in fp16, in tiles that a warp loads straight into mma operands.
#pragma once

#include <vector>

#include "effnet/kernels/cuda/hardware.cuh"
#include "effnet/kernels/half.h"

namespace effnet::kernels::cuda::folded {

// SiLU(z) = z / (1 + exp(-z)) = h + h tanh(h) with h = z / 2. Weights that feed it are packed halved, which is exact.
// An infinite h gives an infinity or NaN, so an overflow of fp16 reaches the logits.
EFFNET_DEVICE float silu_of_twice(float h) { return h * fast_tanh(h) + h; }

// A lane's share of a tile of 256 weights. Tiles are stored in the order in which the lanes read them.
struct alignas(16) LaneWeights {
  f16 value[8];
};
constexpr int kTileBytes = kWarpLanes * sizeof(LaneWeights);

// The channels that a warp takes from a pixel when each lane loads 16 bytes: the lane % 4-th eight of them.
constexpr int kChunk = 32;

struct Position {
  int row, column;
};

// The columns from `first_column` to `end_column` of values[rows][columns], times `scale`.
struct Matrix {
  const std::vector<float>& values;
  int rows, columns;
  float scale = 1;
  int first_column = 0, end_column = columns;

  int width() const { return end_column - first_column; }
  float at(Position p) const {
    return p.row < rows && p.column < width() ? scale * values[size_t{1} * p.row * columns + first_column + p.column]
                                              : 0;
  }
};

// Gives [row tile][column tile][lane], with zeros beyond the matrix. place(row tile, column tile, lane, i) says which
// weight is a lane's i-th.
template <class Place>
std::vector<LaneWeights> pack_tiles(const Matrix& matrix, int row_tiles, int column_tiles, const Place& place) {
  std::vector<LaneWeights> packed(size_t{1} * row_tiles * column_tiles * kWarpLanes);
  LaneWeights* next = packed.data();
  for (int tile = 0; tile < row_tiles * column_tiles; ++tile) {
    for (int lane = 0; lane < kWarpLanes; ++lane, ++next) {
      for (int i = 0; i < 8; ++i) {
        next->value[i] = {to_f16(matrix.at(place(tile / column_tiles, tile % column_tiles, lane, i)))};
      }
    }
  }
  return packed;
}

// How a lane gets its share of the other operand. A sum may take its terms in any order, so the weights can be
// shuffled to suit a plain load of neighbouring values. Eight in a row serve two tiles.
enum class OtherOperand : uint8_t { ldmatrix, four_in_a_row, eight_in_a_row };

// Weights as the left operand of mma. A lane's results lie in tile rows lane / 4 and lane / 4 + 8. These are given the
// matrix rows 2 (lane / 4) and the next, so that a thread ends up with two neighbouring channels.
inline std::vector<LaneWeights> pack_left_operand(const Matrix& matrix, OtherOperand other) {
  const int tiles =
      other == OtherOperand::eight_in_a_row ? 2 * ceil_div(matrix.width(), kChunk) : ceil_div(matrix.width(), 16);
  return pack_tiles(matrix, ceil_div(matrix.rows, 16), tiles, [other](int row_tile, int tile, int lane, int i) {
    const int row = 16 * row_tile + lane / 4 * 2 + i / 2 % 2, of_four = i / 4 * 2 + i % 2;
    if (other == OtherOperand::ldmatrix) return Position{row, 16 * tile + lane % 4 * 2 + i / 4 * 8 + i % 2};
    if (other == OtherOperand::four_in_a_row) return Position{row, 16 * tile + lane % 4 * 4 + of_four};
    return Position{row, tile / 2 * kChunk + lane % 4 * 8 + tile % 2 * 4 + of_four};
  });
}

// Weights as the right operand, in tiles of 8 rows by one chunk. Two tiles interleave, so that a lane's results are
// four channels in a row.
inline std::vector<LaneWeights> pack_right_operand(const Matrix& matrix) {
  return pack_tiles(matrix, 2 * ceil_div(matrix.rows, 16), ceil_div(matrix.width(), kChunk),
                    [](int row_tile, int chunk, int lane, int i) {
                      return Position{row_tile / 2 * 16 + lane / 8 * 4 + row_tile % 2 * 2 + lane / 4 % 2,
                                      kChunk * chunk + lane % 4 * 8 + i};
                    });
}

}  // namespace effnet::kernels::cuda::folded
