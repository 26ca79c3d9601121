#include "effnet/kernels/cuda/folded/folded.h"

namespace effnet::kernels::cuda {

std::unique_ptr<FoldedKernels> make_folded_kernels(Gpu& /*gpu*/, Uploader& /*uploader*/) { return nullptr; }

}  // namespace effnet::kernels::cuda
