#include "effnet/kernels/cuda/fused/fused.h"

namespace effnet::kernels::cuda {

std::unique_ptr<FusedKernels> make_fused_kernels(Gpu& /*gpu*/) { return nullptr; }

}  // namespace effnet::kernels::cuda
