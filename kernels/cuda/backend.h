// What tests, lessons and benchmarks need of the CUDA back end beyond kernels/backend.h.
#pragma once

#include "effnet/kernels/backend.h"

namespace effnet::kernels::cuda {

class Gpu;

// The card of a back end from open_cuda_backend(), to launch kernels of one's own in its stream.
Gpu& gpu_of(Backend& backend);

// Sets Gpu::forced_variant on a back end from open_cuda_backend().
void force_variant(Backend& backend, int variant);

}  // namespace effnet::kernels::cuda
