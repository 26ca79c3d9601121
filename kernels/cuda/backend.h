// What tests need of the CUDA back end beyond kernels/backend.h.
#pragma once

#include "effnet/kernels/backend.h"

namespace effnet::kernels::cuda {

// Sets Gpu::forced_variant on a back end from open_cuda_backend().
void force_variant(Backend& backend, int variant);

}  // namespace effnet::kernels::cuda
