// Stands in for the CUDA back end in a build without the CUDA Toolkit.
#include "effnet/kernels/cuda/backend.h"
#include "effnet/kernels/error.h"

namespace effnet::kernels {

std::unique_ptr<Backend> open_cuda_backend(int /*ordinal*/) {
  throw Error("this build has no CUDA support. Install the CUDA Toolkit and build again with -DEFFNET_CUDA=ON");
}

void cuda::force_variant(Backend& /*backend*/, int /*variant*/) {}

}  // namespace effnet::kernels
