#include "effnet/kernels/cpu/simd/kernels.h"

#include "effnet/kernels/cpu/kernel_set.h"

namespace effnet::kernels::cpu::HWY_NAMESPACE {

KernelSet make_kernels(Workspace& workspace) {
  return {std::make_unique<Plain>(workspace), std::make_unique<Fused>(workspace), std::make_unique<Folded>(workspace)};
}

}  // namespace effnet::kernels::cpu::HWY_NAMESPACE
