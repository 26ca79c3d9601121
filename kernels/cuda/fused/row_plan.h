// The arguments of row_gemm.cuh, and how its work is spread over the card. Every shape has a plan on every card.
#pragma once

#include <vector>

#include "effnet/kernels/cuda/fused/gemm_plan.h"
#include "effnet/kernels/cuda/hardware.cuh"

namespace effnet::kernels::cuda::fused {

constexpr int kWarpRows = 32;
constexpr int kTuringRowWarps = 8;  // that fill a multiprocessor there, with up to 255 registers

struct RowProblem {
  int rows, wide_channels, narrow_channels;
  const real16* wide;
  const real16* weight;  // [wide][narrow] if Op::kWeightIsWideMajor, else [narrow][wide]
  real16* out;
  const real16* addend;  // like `out`; may be null

  // With Op::kGated:
  const float* scale_and_shift;  // [2][wide]
  const float* gate;             // [samples][wide]
  int samples;
  Divisor pixels;
  double* moments;  // [blockIdx.y][2][narrow]
  Bounds bounds;
};

struct RowTiling {
  int row_warps;        // of a block; the rest of its warps split the wide channels, and then it has one tile
  int tiles_per_block;  // a tile is row_warps * kWarpRows rows
  int chunk, stages;    // wide channels in a stage of the pipeline
  // A stage in shared memory, in bytes: the wide tile, the weights, and the rows of the prologue's fp32 constants.
  int stride, weight_offset, constants_offset, constant_rows, stage_bytes;
  int pivots_offset;  // after the stages
};

// What the planner needs to know of one compiled kernel.
struct RowVariant {
  void (*kernel)(RowProblem, RowTiling);
  int column_tiles;
  bool weight_is_wide_major, gated;
};

struct RowPlan {
  void (*kernel)(RowProblem, RowTiling);
  RowTiling tiling;
  dim3 grid;
  int threads, shared_bytes;

  void launch(Gpu& gpu, const RowProblem& problem) const {
    gpu.launch(kernel, grid, threads, shared_bytes, problem, tiling);
  }
};

// The variants are in rising order of their columns.
RowPlan plan_row_gemm(Gpu& gpu, const PointwiseShape& shape, const std::vector<RowVariant>& variants);

}  // namespace effnet::kernels::cuda::fused
