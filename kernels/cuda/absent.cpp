// Stands in for the CUDA back end in a build without the CUDA Toolkit.
#include "effnet/kernels/cuda/backend.h"
#include "effnet/kernels/exchange.h"
#include "effnet/kernels/platform/error.h"

namespace effnet::kernels {

std::unique_ptr<Backend> open_cuda_backend(int /*ordinal*/) {
  throw NoCard("this build has no CUDA support. Install the CUDA Toolkit and build again with -DEFFNET_CUDA=ON");
}

std::unique_ptr<Exchange> open_nccl_exchange(Backend& /*backend*/, const Peers& /*peers*/) {
  throw Error("NCCL needs CUDA, which this build left out (EFFNET_CUDA)");
}

int count_cuda_cards() { return 0; }

void cuda::force_variant(Backend& /*backend*/, int /*variant*/) {}

}  // namespace effnet::kernels
