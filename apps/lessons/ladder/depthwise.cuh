// All that a kernel of the ladder includes: its signature, and a few conveniences. See docs/lessons/8-ladder.md.
#pragma once

#include "effnet/apps/lessons/ladder/kernels.h"
#include "effnet/kernels/cuda/hardware.cuh"

// The host shim runs one block at a time, so a static array is as good as shared memory.
#ifndef __CUDACC__
#define __shared__ static
inline void __syncthreads() { effnet::kernels::cuda::sync_block(); }
#endif

namespace effnet::ladder {

using kernels::ceil_div;
using kernels::cuda::begin_dependent_work;
using kernels::cuda::first_of;
using kernels::cuda::pack_pair;
using kernels::cuda::second_of;

EFFNET_DEVICE float to_float(bf16 value) { return first_of(value.bits); }
EFFNET_DEVICE bf16 to_bf16(float value) { return {static_cast<uint16_t>(pack_pair(value, 0.F))}; }

constexpr int kThreads = 256;
// In a grid of one dimension.
EFFNET_DEVICE int thread_number() { return blockIdx.x * blockDim.x + threadIdx.x; }

}  // namespace effnet::ladder
