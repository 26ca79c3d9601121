// The passes of an MBConv block in training, for sm_80 and newer.
#pragma once

#include <memory>

#include "effnet/kernels/cuda/gpu.h"
#include "effnet/kernels/fused.h"

namespace effnet::kernels::cuda {

// The result must not outlive `gpu`.
// compiled_architecture() of the fused and the folded kernels, which a build compiles alike.
int fused_architecture();

std::unique_ptr<FusedKernels> make_fused_kernels(Gpu& gpu);

}  // namespace effnet::kernels::cuda
