#include "effnet/bench/cuda/cudnn_depthwise.h"

#include <cudnn.h>

#include <algorithm>
#include <array>

#include "effnet/kernels/cuda/backend.h"
#include "effnet/kernels/cuda/gpu.h"
#include "effnet/kernels/error.h"
#include "effnet/layers/ops.h"

namespace effnet::bench {
namespace {

void check_cudnn(cudnnStatus_t status, const char* action) {
  if (status == CUDNN_STATUS_SUCCESS) return;
  throw Error(std::string("cuDNN could not ") + action + ": " + cudnnGetErrorString(status));
}

template <class Object>
using Owned = std::unique_ptr<Object, cudnnStatus_t (*)(Object*)>;

template <class Object>
Owned<Object> create(cudnnStatus_t (*make)(Object**), cudnnStatus_t (*destroy)(Object*)) {
  Object* object = nullptr;
  check_cudnn(make(&object), "start");
  return {object, destroy};
}

Owned<cudnnTensorStruct> describe_tensor(int batch, int height, int width, int channels) {
  auto tensor = create(cudnnCreateTensorDescriptor, cudnnDestroyTensorDescriptor);
  check_cudnn(
      cudnnSetTensor4dDescriptor(tensor.get(), CUDNN_TENSOR_NHWC, CUDNN_DATA_BFLOAT16, batch, channels, height, width),
      "describe a tensor");
  return tensor;
}

}  // namespace

bool has_cudnn() { return true; }

struct CudnnDepthwise::Plan {
  Owned<cudnnTensorStruct> x, y;
  Tensor weight;  // [channels][k][k], in bf16
  Owned<cudnnContext> handle = create(cudnnCreate, cudnnDestroy);
  Owned<cudnnFilterStruct> filter = create(cudnnCreateFilterDescriptor, cudnnDestroyFilterDescriptor);
  Owned<cudnnConvolutionStruct> convolution =
      create(cudnnCreateConvolutionDescriptor, cudnnDestroyConvolutionDescriptor);
  cudnnConvolutionFwdAlgoPerf_t best{};
  Tensor workspace;

  // A depthwise convolution is one with as many groups as channels.
  void describe(const kernels::Window& w) const {
    check_cudnn(cudnnSetFilter4dDescriptor(filter.get(), CUDNN_DATA_BFLOAT16, CUDNN_TENSOR_NHWC, w.channels, 1,
                                           w.kernel_height, w.kernel_width),
                "describe the filters");
    check_cudnn(cudnnSetConvolution2dDescriptor(convolution.get(), w.pad_top, w.pad_left, w.stride, w.stride, 1, 1,
                                                CUDNN_CROSS_CORRELATION, CUDNN_DATA_FLOAT),
                "describe the convolution");
    check_cudnn(cudnnSetConvolutionGroupCount(convolution.get(), w.channels), "describe the groups");
    check_cudnn(cudnnSetConvolutionMathType(convolution.get(), CUDNN_TENSOR_OP_MATH), "allow tensor cores");
  }

  // The results come fastest first, with and without tensor cores.
  void search() {
    std::array<cudnnConvolutionFwdAlgoPerf_t, 2 * CUDNN_CONVOLUTION_FWD_ALGO_COUNT> results{};
    int count = 0;
    check_cudnn(cudnnFindConvolutionForwardAlgorithm(handle.get(), x.get(), filter.get(), convolution.get(), y.get(),
                                                     static_cast<int>(results.size()), &count, results.data()),
                "search its algorithms");
    const auto end = results.begin() + count;
    const auto found =
        std::find_if(results.begin(), end, [](const auto& one) { return one.status == CUDNN_STATUS_SUCCESS; });
    if (found == end)
      throw Error("cuDNN has no algorithm for this depthwise convolution in bf16, which needs sm_80 or newer");
    best = *found;
    check_cudnn(cudnnSetConvolutionMathType(convolution.get(), best.mathType), "choose its arithmetic");
    workspace = Tensor::empty({static_cast<int64_t>(best.memory) + 1}, weight.device(), DType::u8);
  }
};

CudnnDepthwise::CudnnDepthwise(const kernels::Window& window, const Tensor& weight)
    : window_(window),
      plan_(new Plan{describe_tensor(window.batch, window.height, window.width, window.channels),
                     describe_tensor(window.batch, window.out_height, window.out_width, window.channels),
                     cast(permute(weight, {2, 0, 1}), DType::bf16)}) {
  cudaStream_t stream = kernels::cuda::gpu_of(weight.device().backend()).stream.for_other_work();
  check_cudnn(cudnnSetStream(plan_->handle.get(), stream), "join the stream");
  plan_->describe(window);
  plan_->search();
}

CudnnDepthwise::~CudnnDepthwise() = default;

void CudnnDepthwise::run(const Tensor& x, Tensor& y) {
  kernels::cuda::gpu_of(x.device().backend()).stream.for_other_work();  // the next kernel must not overlap cuDNN's
  const float one = 1, zero = 0;
  Plan& plan = *plan_;
  check_cudnn(cudnnConvolutionForward(plan.handle.get(), &one, plan.x.get(), x.view().data, plan.filter.get(),
                                      plan.weight.view().data, plan.convolution.get(), plan.best.algo,
                                      plan.workspace.mutable_view().data, plan.best.memory, &zero, plan.y.get(),
                                      y.mutable_view().data),
              "convolve");
}

}  // namespace effnet::bench
