// What each compiled copy of simd/ hands to the back end.
#pragma once

#include <memory>

#include "effnet/kernels/backend.h"
#include "effnet/kernels/cpu/workspace.h"

namespace effnet::kernels::cpu {

struct KernelSet {
  std::unique_ptr<PlainKernels> plain;
  std::unique_ptr<FusedKernels> fused;
  std::unique_ptr<FoldedKernels> folded;
  // Keeps the multipliers busy, and returns how many operations that was.
  double (*spin)(int64_t rounds);
};

// Highway names the namespaces.
using MakeKernels = KernelSet(Workspace& workspace);
namespace N_AVX3 {
MakeKernels make_kernels;
}
namespace N_AVX2 {
MakeKernels make_kernels;
}
namespace N_SSSE3 {
MakeKernels make_kernels;
}
namespace N_NEON {
MakeKernels make_kernels;
}
namespace N_SCALAR {
MakeKernels make_kernels;
}

}  // namespace effnet::kernels::cpu
