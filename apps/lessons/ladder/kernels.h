// The one signature of the ladder's kernels.
//
//   y[n][i][j][c] = sum over (u, v) of weight[u][v][c] x[n][i stride + u - pad_top][j stride + v - pad_left][c]
//
// x is zero outside the image. Filters are 3 x 3 or 5 x 5, the stride is 1 or 2, and channels come in multiples of 8.
#pragma once

#include "effnet/kernels/cuda/gpu.h"
#include "effnet/kernels/cuda/types.cuh"

namespace effnet::ladder {

using kernels::Window;
using kernels::cuda::bf16;
using kernels::cuda::Gpu;

// The pointers are the card's, and aligned to 64 bytes. No tensor has 2^31 values, so an int can index them.
struct Depthwise {
  Window window;
  const bf16* x;        // [batch][height][width][channels]
  const float* weight;  // [kernel_height][kernel_width][channels]
  bf16* y;              // [batch][out_height][out_width][channels]
};

// Each launches its kernel with gpu.launch(), and does not wait for it.
void naive_depthwise(Gpu& gpu, const Depthwise& job);
void coalesced_depthwise(Gpu& gpu, const Depthwise& job);
void sliding_depthwise(Gpu& gpu, const Depthwise& job);
void my_depthwise(Gpu& gpu, const Depthwise& job);

}  // namespace effnet::ladder
