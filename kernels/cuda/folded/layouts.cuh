// How the folded kernels want their weights: in fp16, in tiles that a warp loads straight into mma operands.
// Weights that feed an activation are packed halved, which is exact; see ../activations.cuh.
#pragma once

#include "effnet/kernels/cuda/activations.cuh"

namespace effnet::kernels::cuda::folded {

// A lane's share of a tile of 256 weights. Tiles are stored in the order in which the lanes read them.
struct alignas(16) LaneWeights {
  f16 value[8];
};
constexpr int kTileBytes = kWarpLanes * sizeof(LaneWeights);

// The channels that a warp takes from a pixel when each lane loads 16 bytes: the lane % 4-th eight of them.
constexpr int kChunk = 32;

}  // namespace effnet::kernels::cuda::folded
