// The arguments of slice_gemm.cuh, and how its work is spread over the card.
#pragma once

#include <vector>

#include "effnet/kernels/cuda/fused/gemm_plan.h"
#include "effnet/kernels/cuda/fused/sums.h"

namespace effnet::kernels::cuda::fused {

struct SliceProblem {
  PointwiseShape shape;  // no tile straddles two samples
  const real16* narrow;
  const real16* weight;  // [wide][narrow] if Op::kWeightIsWideMajor, else [narrow][wide]
  const real16* wide_in[2];
  Norm norm;          // of the wide side
  const float* gate;  // [samples][wide]
  Bounds bounds;

  // Each of these may be null.
  real16* wide_out;
  real16* narrow_out;
  const real16* addend;  // like narrow_out
  float* weight_grad;    // [blockIdx.y], each a TiledMatrix of [wide][narrow]
  float* sample_sums;    // [part][sample][Op::kSums][wide]
  double* moments;       // [blockIdx.y][2][wide]
};

struct SliceTiling {
  int slice, depth;  // wide channels of a block; narrow channels, padded to whole tiles
  int tiles_per_block, stages;
  int grad_columns;  // the narrow channels, or 0 if the weight is frozen
  int sum_parts;     // the most blocks that touch one sample
  // Shared memory, in bytes: the weights, then for each stage the narrow tile, the wide tiles and the addend's tile.
  int narrow_stride, wide_stride, weight_bytes, addend_offset, stage_bytes;

  int bytes(int stage_count) const { return weight_bytes + stage_count * stage_bytes; }
};

// What the planner needs to know of one compiled kernel; see SliceTile and the kernel's Op.
struct SliceVariant {
  void (*kernel)(SliceProblem, SliceTiling);
  int most_narrow;  // beyond this many narrow channels a later variant is faster
  int channel_tiles, grad_tiles, tile_rows, most_warps;
  bool multiplies, weight_is_wide_major, can_contract;
  int wide_inputs, stages;
};

// Up to this many narrow channels a layer waits on memory, so a warp takes 16 channels and more warps fit. Beyond it
// reads of shared memory dominate, so a warp takes 32 channels while its registers allow.
constexpr int kMemoryBoundNarrow = 48;
constexpr int kAnyNarrow = 1 << 30;

struct SliceOptions {
  bool weight_grad = false, addend = false;

  int key() const { return 2 * int{weight_grad} + int{addend}; }
};

struct SlicePlan {
  void (*kernel)(SliceProblem, SliceTiling);
  SliceTiling tiling;
  dim3 grid;
  int threads, shared_bytes;
  bool contracts;  // whether it can give narrow_out, which takes a block that spans all wide channels
  bool weight_is_wide_major;

  // If there is a weight gradient, its parts are taken from `for_parts` and left to the side stream.
  void launch(Context& context, SliceProblem problem, float* weight_grad, Scratch& for_parts) const;
};

// The last variant needs the least shared memory. If that one fits, the shape has a plan with any options.
bool slice_gemm_fits(const Card& card, const PointwiseShape& shape, const std::vector<SliceVariant>& variants);
SlicePlan plan_slice_gemm(Gpu& gpu, const PointwiseShape& shape, SliceOptions options,
                          std::vector<SliceVariant> variants);

}  // namespace effnet::kernels::cuda::fused
