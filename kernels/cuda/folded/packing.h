// Puts folded weights into the layouts that the kernels read. The card does that itself, because training validates
// new weights after every epoch, and the host would take about as long over them as the epoch took.
#pragma once

#include "effnet/kernels/cuda/folded/layouts.cuh"
#include "effnet/kernels/cuda/gpu.h"

namespace effnet::kernels::cuda::folded {

// A matrix of fp32 on the card, times `scale`, with zeros beyond its edges.
struct Matrix {
  const float* values = nullptr;  // null for the identity
  int rows = 0, columns = 0, row_stride = columns, column_stride = 1;
  float scale = 1;
  const float* bias = nullptr;  // one more row, if it is there
  float default_bias = 0;       // or else that row is all this
};

// How a lane gets its share of the other operand. A sum may take its terms in any order, so the weights can be
// shuffled to suit a plain load of neighbouring values. Eight in a row serve two tiles.
enum class OtherOperand : uint8_t { ldmatrix, four_in_a_row, eight_in_a_row };

// Tiles are [row tile][column tile][lane].
const LaneWeights* pack_left_operand(Shelf& shelf, const Matrix& matrix, OtherOperand other);
const LaneWeights* pack_right_operand(Shelf& shelf, const Matrix& matrix);

// One row after another, the bias last, in fp32 or in pairs of fp16. Zeros fill up the last 16 values.
const float* pack_rows(Shelf& shelf, const Matrix& matrix);
const uint32_t* pack_rows_of_pairs(Shelf& shelf, const Matrix& matrix);

}  // namespace effnet::kernels::cuda::folded
