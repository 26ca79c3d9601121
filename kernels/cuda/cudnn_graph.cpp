#ifdef EFFNET_CUDNN
#include "effnet/kernels/cuda/cudnn_graph.h"

#include <numeric>
#include <string>

namespace effnet::kernels::cuda::dnn {
namespace {

Descriptor convolution_settings(const Window& w) {
  // The same padding at both ends wherever that gives the same output, since more engines take it.
  const auto far_padding = [&](int size, int kernel, int padding, int out) {
    return (size + 2 * padding - kernel) / w.stride + 1 == out ? padding
                                                               : (out - 1) * w.stride + kernel - size - padding;
  };
  return Descriptor(CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR)
      .set(CUDNN_ATTR_CONVOLUTION_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, CUDNN_DATA_FLOAT)
      .set(CUDNN_ATTR_CONVOLUTION_CONV_MODE, CUDNN_TYPE_CONVOLUTION_MODE, CUDNN_CROSS_CORRELATION)
      .set(CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, CUDNN_TYPE_INT64, int64_t{2})
      .set(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, {w.pad_top, w.pad_left})
      .set(CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, {far_padding(w.height, w.kernel_height, w.pad_top, w.out_height),
                                                  far_padding(w.width, w.kernel_width, w.pad_left, w.out_width)})
      .set(CUDNN_ATTR_CONVOLUTION_DILATIONS, {1, 1})
      .set(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, {w.stride, w.stride})
      .finalize();
}

template <class Note, size_t kMost>
std::set<Note> notes_of(const Descriptor& engine, cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type) {
  std::array<Note, kMost> notes{};
  const int64_t count = engine.get(name, type, notes.data(), kMost);
  return {notes.begin(), notes.begin() + std::min<int64_t>(count, kMost)};
}

}  // namespace

void check_cudnn(cudnnStatus_t status, const char* action) {
  if (status == CUDNN_STATUS_SUCCESS) return;
  throw CudnnError(std::string("cuDNN could not ") + action + ": " + EFFNET_DNN(cudnnGetErrorString)(status));
}

std::shared_ptr<cudnnContext> open_handle(cudaStream_t stream) {
  cudnnHandle_t made = nullptr;
  check_cudnn(EFFNET_DNN(cudnnCreate)(&made), "start");
  std::shared_ptr<cudnnContext> handle(made, EFFNET_DNN(cudnnDestroy));
  check_cudnn(EFFNET_DNN(cudnnSetStream)(made, stream), "join the stream");
  return handle;
}

Descriptor describe_tensor(int64_t id, const TensorLayout& layout, DType type, bool by_value) {
  return Descriptor(CUDNN_BACKEND_TENSOR_DESCRIPTOR)
      .set(CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE, cudnn_type(type))
      .set(CUDNN_ATTR_TENSOR_DIMENSIONS, layout.sizes)
      .set(CUDNN_ATTR_TENSOR_STRIDES, layout.strides)
      .set(CUDNN_ATTR_TENSOR_UNIQUE_ID, CUDNN_TYPE_INT64, id)
      .set(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, CUDNN_TYPE_INT64, int64_t{by_value ? 4 : 16})
      .set(CUDNN_ATTR_TENSOR_IS_BY_VALUE, CUDNN_TYPE_BOOLEAN, by_value)
      .finalize();
}

Descriptor describe_convolution(ConvolutionPass pass, const Window& w, const Descriptor& x, const Descriptor& weight,
                                const Descriptor& y) {
  struct Names {
    cudnnBackendDescriptorType_t type;
    cudnnBackendAttributeName_t x, weight, y, settings, alpha, beta;
  };
#define EFFNET_NAMES(type, pass, x, weight, y)                                                                \
  Names {                                                                                                     \
    CUDNN_BACKEND_OPERATION_CONVOLUTION_##type##_DESCRIPTOR, CUDNN_ATTR_OPERATION_CONVOLUTION_##pass##_##x,   \
        CUDNN_ATTR_OPERATION_CONVOLUTION_##pass##_##weight, CUDNN_ATTR_OPERATION_CONVOLUTION_##pass##_##y,    \
        CUDNN_ATTR_OPERATION_CONVOLUTION_##pass##_CONV_DESC, CUDNN_ATTR_OPERATION_CONVOLUTION_##pass##_ALPHA, \
        CUDNN_ATTR_OPERATION_CONVOLUTION_##pass##_BETA                                                        \
  }
  constexpr std::array kNames{EFFNET_NAMES(FORWARD, FORWARD, X, W, Y), EFFNET_NAMES(BACKWARD_DATA, BWD_DATA, DX, W, DY),
                              EFFNET_NAMES(BACKWARD_FILTER, BWD_FILTER, X, DW, DY)};
#undef EFFNET_NAMES
  const Names& names = kNames[static_cast<int>(pass)];
  return Descriptor(names.type)
      .set(names.x, x)
      .set(names.weight, weight)
      .set(names.y, y)
      .set(names.settings, convolution_settings(w))
      .set(names.alpha, CUDNN_TYPE_FLOAT, 1.F)
      .set(names.beta, CUDNN_TYPE_FLOAT, 0.F);
}

Descriptor graph_of(cudnnHandle_t handle, Descriptor operation) {
  return Descriptor(CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR)
      .set(CUDNN_ATTR_OPERATIONGRAPH_OPS, operation.finalize())
      .set(CUDNN_ATTR_OPERATIONGRAPH_HANDLE, CUDNN_TYPE_HANDLE, handle)
      .finalize();
}

Configuration::Configuration(Descriptor configuration)
    : configuration_(std::move(configuration)),
      engine_(configuration_.get_parts(CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_BACKEND_ENGINE_DESCRIPTOR, 1).at(0)) {}

std::set<cudnnBackendNumericalNote_t> Configuration::numerical_notes() const {
  return notes_of<cudnnBackendNumericalNote_t, CUDNN_NUMERICAL_NOTE_TYPE_COUNT>(
      engine_, CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, CUDNN_TYPE_NUMERICAL_NOTE);
}

bool Configuration::is_compiled_when_planned() const {
  return notes_of<cudnnBackendBehaviorNote_t, CUDNN_BEHAVIOR_NOTE_TYPE_COUNT>(engine_, CUDNN_ATTR_ENGINE_BEHAVIOR_NOTE,
                                                                              CUDNN_TYPE_BEHAVIOR_NOTE)
      .contains(CUDNN_BEHAVIOR_NOTE_RUNTIME_COMPILATION);
}

std::vector<Configuration> configurations(const Descriptor& graph, cudnnBackendHeurMode_t mode, int64_t most) {
  Descriptor heuristics(CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR);
  heuristics.set(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, graph)
      .set(CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_TYPE_HEUR_MODE, mode)
      .finalize("offer engines");
  const int64_t count = heuristics.get(CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_TYPE_BACKEND_DESCRIPTOR, nullptr, 0);
  const std::vector<Descriptor> offered =
      heuristics.get_parts(CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_BACKEND_ENGINECFG_DESCRIPTOR, std::min(count, most));
  return std::vector<Configuration>(offered.begin(), offered.end());
}

Plan::Plan(cudnnHandle_t handle, const Configuration& configuration) : handle_(handle) {
  plan_.set(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, configuration.descriptor())
      .set(CUDNN_ATTR_EXECUTION_PLAN_HANDLE, CUDNN_TYPE_HANDLE, handle)
      .finalize("plan an engine");
  workspace_bytes_ = plan_.get(CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE);
}

void Plan::execute(const std::vector<const void*>& addresses, void* workspace) const {
  std::vector<int64_t> ids(addresses.size());
  std::iota(ids.begin(), ids.end(), 1);
  Descriptor pack(CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR);
  pack.set(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR, addresses.data(), addresses.size())
      .set(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, ids)
      .set(CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR, workspace)
      .finalize("take the tensors");
  check_cudnn(EFFNET_DNN(cudnnBackendExecute)(handle_, plan_.raw(), pack.raw()), "run an engine");
}

}  // namespace effnet::kernels::cuda::dnn
#endif
