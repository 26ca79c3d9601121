#include "effnet/apps/bench/rivals.h"
#include "effnet/kernels/platform/error.h"

namespace effnet::bench {

std::unique_ptr<RivalLibrary> open_cublas(Device /*card*/) {
  throw Error("this build has no cuBLAS. Install the CUDA Toolkit, and build again with -DEFFNET_CUDA=ON");
}

}  // namespace effnet::bench
