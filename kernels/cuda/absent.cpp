// Stands in for the CUDA back end in a build without the CUDA Toolkit.
#include "effnet/kernels/backend.h"
#include "effnet/kernels/error.h"

namespace effnet::kernels {

std::unique_ptr<Backend> open_cuda_backend(int /*ordinal*/) {
  throw Error("this build has no CUDA support. Install the CUDA Toolkit and build again with -DEFFNET_CUDA=ON");
}

}  // namespace effnet::kernels
