#include "effnet/apps/bench/rivals.h"
#include "effnet/kernels/platform/error.h"

namespace effnet::bench {

std::unique_ptr<RivalLibrary> open_cudnn(Device /*card*/) {
  throw Error("this build has no cuDNN. Install it, and build again with -DEFFNET_CUDNN=ON");
}

}  // namespace effnet::bench
