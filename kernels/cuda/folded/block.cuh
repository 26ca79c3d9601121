// An MBConv block for inference takes three launches: expand + depthwise, squeeze-excite if it has that, and project.
// In these files "SiLU" stands for the layer's activation.
//
// For the two large kernels a planner lists every way to cut up the work that fits the card, estimates its time, and
// takes the least. The estimates count instructions and waves of blocks. Their constants are in ../tuning.h.
//
// No kernel overlaps the one that packs its weights, so each kernel fetches them while the previous one still runs.
#pragma once

#include <algorithm>
#include <optional>
#include <vector>

#include "effnet/kernels/cuda/folded/layouts.cuh"
#include "effnet/kernels/cuda/gpu.h"
#include "effnet/kernels/cuda/tuning.h"
#include "effnet/kernels/fused.h"

namespace effnet::kernels::cuda::folded {

template <class Plan, class Arguments>
struct Way {
  void (*kernel)(Plan, Arguments);
  Plan plan;
  dim3 grid;
  int threads, shared_bytes;
  double cost = 0;  // roughly in cycles

  void run(Gpu& gpu, const Arguments& arguments) const {
    gpu.launch(kernel, grid, threads, shared_bytes, plan, arguments);
  }
};

// The cheapest, unless a test forces a variant: that picks a kernel, and then any of its ways, which are adjacent.
template <class AnyWay>
std::optional<AnyWay> choose(const Gpu& gpu, const std::vector<AnyWay>& ways) {
  if (ways.empty()) return std::nullopt;
  if (gpu.forced_variant < 0) {
    return *std::min_element(ways.begin(), ways.end(),
                             [](const AnyWay& a, const AnyWay& b) { return a.cost < b.cost; });
  }
  std::vector<size_t> starts;
  for (size_t i = 0; i < ways.size(); ++i) {
    if (i == 0 || ways[i].kernel != ways[i - 1].kernel) starts.push_back(i);
  }
  const size_t variant = gpu.forced_variant, kernel = variant % starts.size();
  starts.push_back(ways.size());
  return ways[starts[kernel] + variant * 7919 % (starts[kernel + 1] - starts[kernel])];
}

// Whether `count` is the fewest shares of `total` that have their size.
constexpr bool splits_evenly(int total, int count) { return count == ceil_div(total, ceil_div(total, count)); }

constexpr int kSchedulers = 4;  // of a multiprocessor

// ---- expand_depthwise.cuh

struct WidenPlan {
  Window window;
  int in_channels;
  int warps, channel_blocks;
  int strips, joined_strips;  // of a row; how many of them add up their sums before writing
  int ranges, range_rows;
  int parts;                   // of a sample's pooled sums
  int stage_rows, ring_bytes;  // X arrives in two stages that take turns
  Divisor pieces;              // of 16 bytes, in a pixel of X
};

struct WidenArguments {
  const f16* x;
  const LaneWeights* expand;  // a left operand for ldmatrix
  const float2* expand_bias;
  const uint32_t* depthwise;  // pairs: [taps, then the bias][channels / 2]
  f16* d;
  float* sums;  // [samples][parts][channels]; null without squeeze-excite
  Bounds bounds;
};

using Widen = Way<WidenPlan, WidenArguments>;
std::optional<Widen> plan_expand_depthwise(Gpu& gpu, const BlockShape& shape);

// ---- squeeze_excite.cu

struct GatePlan {
  Extent d;
  int squeezed;
  int parts, column_bits;  // of a sample: parts of the sums, and log2 of its mma columns
  int slice_tiles;         // tiles of 16 gate channels in a block
  bool stages_weights;     // in shared memory
  Divisor channel_tiles;
};

struct GateArguments {
  const float* sums;
  const LaneWeights *reduce, *restore;      // left operands for four in a row
  const float *reduce_bias, *restore_bias;  // padded with zeros to a multiple of 16
  f16* gate;
  Activation activation;
};

using Gate = Way<GatePlan, GateArguments>;
std::optional<Gate> plan_squeeze_excite(Gpu& gpu, const BlockShape& shape, int parts);

// ---- project.cu

struct NarrowPlan {
  Extent d;
  int depth, out_channels;         // `depth` of D's channels are summed
  int slices, tile_warps, splits;  // a block has tile_warps * splits warps; if splits > 1 each takes one tile only
  int runs_per_sample, tiles;      // a run is one lane's pixels
  bool starts_next_early;
};

struct NarrowArguments {
  const f16 *d, *gate;        // from the first channel that is summed
  const LaneWeights* weight;  // a right operand
  const float* bias;
  const f16* residual;  // null, or `y`, or anything else of its shape
  f16* y;
  int gate_stride;  // from one sample to the next
};

using Narrow = Way<NarrowPlan, NarrowArguments>;
// The most channels whose weights fit in the card's shared memory.
int max_project_depth(const Card& card);
std::optional<Narrow> plan_project(Gpu& gpu, const BlockShape& shape, int depth);

}  // namespace effnet::kernels::cuda::folded
