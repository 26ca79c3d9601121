// Stands in for cuDNN's convolutions. It holds descriptors and workspaces to the rules of cuDNN's manual, and computes
// with the reference kernels, on operands that are rounded to TF32 as a card from sm_80 on may round them.
#ifdef EFFNET_CUDNN
#include <cudnn.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <optional>
#include <vector>

#include "effnet/kernels/reference/reference.h"
#include "effnet/tests/simulator/runtime/libraries.h"
#include "effnet/tests/simulator/runtime/machine.h"
#include "effnet/tests/simulator/runtime/memory.h"

// The sizes of a tensor or a filter, in the order in which cuDNN takes them whatever the layout.
struct CudnnSizes {
  int n = 0, c = 0, h = 0, w = 0;

  size_t count() const { return size_t{1} * n * c * h * w; }
};
struct cudnnTensorStruct : CudnnSizes {};
struct cudnnFilterStruct : CudnnSizes {};

struct cudnnConvolutionStruct {
  int pad_top = 0, pad_left = 0, stride = 0;
};

struct cudnnContext {
  cudaStream_t stream = nullptr;
};

namespace effnet::simulator::cudnn {
namespace {

cudnnStatus_t require(bool holds, const char* otherwise) {
  return holds ? CUDNN_STATUS_SUCCESS : (fail(otherwise), CUDNN_STATUS_BAD_PARAM);
}

const char* describe(cudnnStatus_t /*status*/) { return machine().error.c_str(); }

template <class Object>
cudnnStatus_t create(Object** object) {
  *object = new Object;
  return require(machine().capture == 0, "cuDNN made an object during a capture");
}

template <class Object>
cudnnStatus_t destroy(Object* object) {
  delete object;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t set_stream(cudnnHandle_t handle, cudaStream_t stream) {
  handle->stream = stream;
  return CUDNN_STATUS_SUCCESS;
}

// ---- Descriptors

cudnnStatus_t set_tensor(cudnnTensorDescriptor_t tensor, cudnnTensorFormat_t format, cudnnDataType_t type, int n, int c,
                         int h, int w) {
  *tensor = {{n, c, h, w}};
  return require(format == CUDNN_TENSOR_NHWC && type == CUDNN_DATA_FLOAT && std::min({n, c, h, w}) > 0 &&
                     tensor->count() <= size_t{1} << 31,
                 "a tensor is not fp32 in NHWC, is empty, or is too large");
}

cudnnStatus_t set_filter(cudnnFilterDescriptor_t filter, cudnnDataType_t type, cudnnTensorFormat_t format, int k, int c,
                         int h, int w) {
  cudnnTensorStruct sizes;
  const cudnnStatus_t status = set_tensor(&sizes, format, type, k, c, h, w);
  *filter = {sizes};
  return status;
}

cudnnStatus_t set_convolution(cudnnConvolutionDescriptor_t convolution, int pad_h, int pad_w, int u, int v,
                              int dilation_h, int dilation_w, cudnnConvolutionMode_t mode, cudnnDataType_t type) {
  *convolution = {pad_h, pad_w, u};
  return require(std::min(pad_h, pad_w) >= 0 && u > 0 && u == v && dilation_h == 1 && dilation_w == 1 &&
                     mode == CUDNN_CROSS_CORRELATION && type == CUDNN_DATA_FLOAT,
                 "a convolution is not a plain cross-correlation in fp32");
}

// ---- The three passes. Each takes two of x, the weight and y, and gives the third, or its gradient.

enum class Pass : uint8_t { forward, to_input, to_weight };

// What stands in the places of x, the weight and y, among a call's first input, second input and result.
template <class T>
std::array<T, 3> by_role(Pass pass, T first, T second, T result) {
  if (pass == Pass::forward) return {first, second, result};
  return pass == Pass::to_input ? std::array{result, first, second} : std::array{first, result, second};
}

std::optional<kernels::Window> window_of(const std::array<CudnnSizes, 3>& sizes, const cudnnConvolutionStruct& c) {
  const auto [x, weight, y] = sizes;
  const auto out = [&](int in, int pad, int kernel) { return 1 + (in + 2 * pad - kernel) / c.stride; };
  const bool agree = c.stride > 0 && x.count() > 0 && x.n == y.n && x.c == weight.c && y.c == weight.n &&
                     y.h == out(x.h, c.pad_top, weight.h) && y.w == out(x.w, c.pad_left, weight.w);
  if (require(agree, "the descriptors of a convolution do not agree") != CUDNN_STATUS_SUCCESS) return std::nullopt;
  return kernels::Window{x.n, x.h, x.w, x.c, weight.h, weight.w, c.stride, c.pad_top, c.pad_left, y.h, y.w, y.c};
}

// The ranking's order. Only the last is fit for use.
enum Algorithm { kUnsupported, kRandom, kGreedy, kGood, kAlgorithms };

size_t workspace_of(int algorithm, const kernels::Window& window) {
  return algorithm == kGreedy ? size_t{4} << 30 : window.output().size() * sizeof(float);
}

std::vector<float> as_multiplied(const float* values, size_t count, bool in_tf32) {
  std::vector<float> rounded(values, values + count);
  if (!in_tf32) return rounded;
  for (float& value : rounded) value = std::bit_cast<float>(std::bit_cast<uint32_t>(value) & ~0x1fffU);
  return rounded;
}

void compute(Pass pass, const kernels::Window& window, const float* first, const float* second, float* result) {
  kernels::reference::Plain reference;
  if (pass == Pass::forward) return reference.convolve({window, first, second, result});
  // The reference makes both gradients at once, so it is also given the operand that only the other one needs.
  const std::vector<float> unused(
      std::max<int64_t>(window.input().size(), int64_t{window.out_channels} * window.taps() * window.channels));
  if (pass == Pass::to_input)
    return reference.convolve_backward({window, unused.data(), first, second, result, nullptr});
  reference.convolve_backward({window, first, unused.data(), second, nullptr, result});
}

template <Pass kPass, class First, class Second, class Result, class Candidate>
struct Calls {
  using Number = decltype(Candidate::algo);

  static cudnnStatus_t rank(cudnnHandle_t /*handle*/, First first, Second second,
                            cudnnConvolutionDescriptor_t convolution, Result result, int wanted, int* count,
                            Candidate* candidates) {
    const auto window = window_of(by_role<CudnnSizes>(kPass, *first, *second, *result), *convolution);
    if (!window) return CUDNN_STATUS_BAD_PARAM;
    *count = std::min<int>(wanted, kAlgorithms);
    for (int i = 0; i < *count; ++i) {
      candidates[i] = {.algo = static_cast<Number>(i),
                       .status = i == kUnsupported ? CUDNN_STATUS_NOT_SUPPORTED : CUDNN_STATUS_SUCCESS,
                       .determinism = i == kRandom ? CUDNN_NON_DETERMINISTIC : CUDNN_DETERMINISTIC};
    }
    return CUDNN_STATUS_SUCCESS;
  }

  static cudnnStatus_t measure(cudnnHandle_t /*handle*/, First first, Second second,
                               cudnnConvolutionDescriptor_t convolution, Result result, Number algorithm,
                               size_t* bytes) {
    const auto window = window_of(by_role<CudnnSizes>(kPass, *first, *second, *result), *convolution);
    if (window) *bytes = workspace_of(algorithm, *window);
    return window ? CUDNN_STATUS_SUCCESS : CUDNN_STATUS_BAD_PARAM;
  }

  static cudnnStatus_t run(cudnnHandle_t handle, const void* alpha, First first, const void* a, Second second,
                           const void* b, cudnnConvolutionDescriptor_t convolution, Number algorithm, void* workspace,
                           size_t workspace_bytes, const void* beta, Result result, void* c) {
    const auto window = window_of(by_role<CudnnSizes>(kPass, *first, *second, *result), *convolution);
    if (!window) return CUDNN_STATUS_BAD_PARAM;
    const size_t a_count = first->count(), b_count = second->count(), c_bytes = result->count() * sizeof(float);
    const auto is_usable = [](const void* address, size_t bytes) {
      return memory().holds(address, bytes) && reinterpret_cast<uintptr_t>(address) % 16 == 0;
    };
    const char* objection = nullptr;
    if (static_cast<int>(algorithm) != kGood) objection = "the algorithm is unsupported, random or too greedy";
    if (*static_cast<const float*>(alpha) != 1 || *static_cast<const float*>(beta) != 0)
      objection = "the result is blended";
    if (workspace_bytes < workspace_of(algorithm, *window)) objection = "the workspace is too small";
    if (!is_usable(a, a_count * sizeof(float)) || !is_usable(b, b_count * sizeof(float)) || !is_usable(c, c_bytes) ||
        !is_usable(workspace, workspace_bytes)) {
      objection = "a tensor or the workspace is misaligned, or leaves its allocation";
    }
    if (objection != nullptr) return require(false, objection);

    ++machine().counts.cudnn_calls;
    const auto work = [=, in_tf32 = machine().card().model.capability >= 80](Footprint& footprint) {
      std::memset(workspace, kPoison, workspace_bytes);
      compute(kPass, *window, as_multiplied(static_cast<const float*>(a), a_count, in_tf32).data(),
              as_multiplied(static_cast<const float*>(b), b_count, in_tf32).data(), static_cast<float*>(c));
      footprint.all.read.add(a, a_count * sizeof(float));
      footprint.all.read.add(b, b_count * sizeof(float));
      footprint.all.written.add(c, c_bytes);
      footprint.all.written.add(workspace, workspace_bytes);
    };
    constexpr std::array kNames{"cudnnConvolutionForward", "cudnnConvolutionBackwardData",
                                "cudnnConvolutionBackwardFilter"};
    const bool is_queued =
        enqueue(handle->stream, {Work::Kind::library, kNames[static_cast<int>(kPass)], work}) == cudaSuccess;
    return is_queued ? CUDNN_STATUS_SUCCESS : CUDNN_STATUS_BAD_PARAM;
  }
};

using Tensor = cudnnTensorDescriptor_t;
using Filter = cudnnFilterDescriptor_t;
using Forward = Calls<Pass::forward, Tensor, Filter, Tensor, cudnnConvolutionFwdAlgoPerf_t>;
using ToInput = Calls<Pass::to_input, Filter, Tensor, Tensor, cudnnConvolutionBwdDataAlgoPerf_t>;
using ToWeight = Calls<Pass::to_weight, Tensor, Tensor, Filter, cudnnConvolutionBwdFilterAlgoPerf_t>;

// The cast holds each stand-in to the signature in cuDNN's header.
#define EFFNET_AS(function, stand_in)                 \
  std::pair<const std::string_view, void*>(#function, \
                                           reinterpret_cast<void*>(static_cast<decltype(&(function))>(stand_in)))

const StandIn stand_in(kernels::cuda::Nvidia::cudnn,
                       {EFFNET_AS(cudnnGetErrorString, describe),
                        EFFNET_AS(cudnnCreate, create),
                        EFFNET_AS(cudnnDestroy, destroy),
                        EFFNET_AS(cudnnSetStream, set_stream),
                        EFFNET_AS(cudnnCreateTensorDescriptor, create),
                        EFFNET_AS(cudnnDestroyTensorDescriptor, destroy),
                        EFFNET_AS(cudnnSetTensor4dDescriptor, set_tensor),
                        EFFNET_AS(cudnnCreateFilterDescriptor, create),
                        EFFNET_AS(cudnnDestroyFilterDescriptor, destroy),
                        EFFNET_AS(cudnnSetFilter4dDescriptor, set_filter),
                        EFFNET_AS(cudnnCreateConvolutionDescriptor, create),
                        EFFNET_AS(cudnnDestroyConvolutionDescriptor, destroy),
                        EFFNET_AS(cudnnSetConvolution2dDescriptor, set_convolution),
                        EFFNET_AS(cudnnGetConvolutionForwardAlgorithm_v7, Forward::rank),
                        EFFNET_AS(cudnnGetConvolutionForwardWorkspaceSize, Forward::measure),
                        EFFNET_AS(cudnnConvolutionForward, Forward::run),
                        EFFNET_AS(cudnnGetConvolutionBackwardDataAlgorithm_v7, ToInput::rank),
                        EFFNET_AS(cudnnGetConvolutionBackwardDataWorkspaceSize, ToInput::measure),
                        EFFNET_AS(cudnnConvolutionBackwardData, ToInput::run),
                        EFFNET_AS(cudnnGetConvolutionBackwardFilterAlgorithm_v7, ToWeight::rank),
                        EFFNET_AS(cudnnGetConvolutionBackwardFilterWorkspaceSize, ToWeight::measure),
                        EFFNET_AS(cudnnConvolutionBackwardFilter, ToWeight::run)});

#undef EFFNET_AS

}  // namespace
}  // namespace effnet::simulator::cudnn
#endif
