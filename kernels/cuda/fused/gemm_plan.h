// What the plans of the two GEMM kernels share. Every 1 x 1 convolution of a block joins a narrow side to a wide,
// expanded one. slice_gemm.cuh gives results on the wide side, and row_gemm.cuh on the narrow side.
#pragma once

#include "effnet/kernels/cuda/fused/context.h"
#include "effnet/kernels/cuda/types.cuh"

namespace effnet::kernels::cuda::fused {

// Bytes in a row of real16 in shared memory: an odd number of 16-byte units, so that eight rows fall into different
// banks.
EFFNET_HOST_DEVICE constexpr int padded_stride(int width) { return 2 * width + 16; }

// Asking for this much shared memory keeps a block alone on its multiprocessor. Without it, blocks that start while the
// previous kernel drains pair up on the free ones, and leave the others idle. Turing wants several blocks: one
// computes while another waits for its copies.
inline int exclusive_bytes(const Card& card) { return card.is_turing() ? 0 : card.shared_bytes / 2 + 1024; }

// A pipeline needs two stages to fetch one ahead. Turing cannot do that, and has little shared memory. So there a block
// has one stage, and asks L2 for the next.
inline int fewest_stages(const Card& card) { return card.is_turing() ? 1 : 2; }

}  // namespace effnet::kernels::cuda::fused
