#include "effnet/bench/cuda/cudnn_depthwise.h"
#include "effnet/kernels/error.h"

namespace effnet::bench {

bool has_cudnn() { return false; }

struct CudnnDepthwise::Plan {};

CudnnDepthwise::CudnnDepthwise(const kernels::Window& /*window*/, const Tensor& /*weight*/) {
  throw Error("this build has no cuDNN. Install it, and configure with -DEFFNET_CUDNN=ON");
}
CudnnDepthwise::~CudnnDepthwise() = default;
void CudnnDepthwise::run(const Tensor& /*x*/, Tensor& /*y*/) {}

}  // namespace effnet::bench
