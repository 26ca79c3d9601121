// Stands in for cuDNN's graph API, as far as convolutions go. It holds descriptors, variant packs and workspaces to the
// rules of cuDNN's manual. Its heuristics offer unfit engines before the fit one, and running those is an error.
#ifdef EFFNET_CUDNN
#include <cudnn.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <memory>
#include <optional>
#include <vector>

#include "effnet/tests/simulator/runtime/cudnn_engines.h"
#include "effnet/tests/simulator/runtime/libraries.h"
#include "effnet/tests/simulator/runtime/machine.h"
#include "effnet/tests/simulator/runtime/memory.h"

struct cudnnContext {
  cudaStream_t stream = nullptr;
};

namespace effnet::simulator::cudnn {
namespace {

using Type = cudnnBackendAttributeType_t;
using Numbers = std::vector<int64_t>;

// A mistake of the caller's, as opposed to something that cuDNN does not support.
cudnnStatus_t require(bool holds, const char* otherwise) {
  return holds ? CUDNN_STATUS_SUCCESS : (fail(std::string("cuDNN: ") + otherwise), CUDNN_STATUS_BAD_PARAM);
}

const char* describe(cudnnStatus_t status) {
  return status == CUDNN_STATUS_NOT_SUPPORTED ? "not supported" : machine().error.c_str();
}

cudnnStatus_t create(cudnnHandle_t* handle) {
  *handle = new cudnnContext;
  ++machine().counts.cudnn_calls;
  return require(machine().capture == 0, "it was started during a capture");
}

cudnnStatus_t destroy(cudnnHandle_t handle) {
  delete handle;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t set_stream(cudnnHandle_t handle, cudaStream_t stream) {
  handle->stream = stream;
  return CUDNN_STATUS_SUCCESS;
}

// ---- Descriptors

#define EFFNET_PASS(kind, pass, x, weight, y, result, call)                                                           \
  Pass {                                                                                                              \
    CUDNN_BACKEND_OPERATION_CONVOLUTION_##kind##_DESCRIPTOR,                                                          \
        {CUDNN_ATTR_OPERATION_CONVOLUTION_##pass##_##x, CUDNN_ATTR_OPERATION_CONVOLUTION_##pass##_##weight,           \
         CUDNN_ATTR_OPERATION_CONVOLUTION_##pass##_##y},                                                              \
        result, CUDNN_ATTR_OPERATION_CONVOLUTION_##pass##_CONV_DESC, CUDNN_ATTR_OPERATION_CONVOLUTION_##pass##_ALPHA, \
        CUDNN_ATTR_OPERATION_CONVOLUTION_##pass##_BETA, call                                                          \
  }
constexpr std::array kPasses{EFFNET_PASS(FORWARD, FORWARD, X, W, Y, 2, "cuDNN forward"),
                             EFFNET_PASS(BACKWARD_DATA, BWD_DATA, DX, W, DY, 0, "cuDNN input gradient"),
                             EFFNET_PASS(BACKWARD_FILTER, BWD_FILTER, X, DW, DY, 1, "cuDNN weight gradient")};
#undef EFFNET_PASS

// What can be set in each kind of descriptor, and its type. All but IS_BY_VALUE must be.
std::map<Name, Type> settings_of(Kind kind) {
  constexpr Type kInteger = CUDNN_TYPE_INT64, kPart = CUDNN_TYPE_BACKEND_DESCRIPTOR;
  for (const Pass& pass : kPasses) {
    if (kind != pass.kind) continue;
    return {{pass.tensors[0], kPart}, {pass.tensors[1], kPart},       {pass.tensors[2], kPart},
            {pass.settings, kPart},   {pass.alpha, CUDNN_TYPE_FLOAT}, {pass.beta, CUDNN_TYPE_FLOAT}};
  }
  switch (kind) {
    case CUDNN_BACKEND_TENSOR_DESCRIPTOR:
      return {{CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE},
              {CUDNN_ATTR_TENSOR_DIMENSIONS, kInteger},
              {CUDNN_ATTR_TENSOR_STRIDES, kInteger},
              {CUDNN_ATTR_TENSOR_UNIQUE_ID, kInteger},
              {CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, kInteger},
              {CUDNN_ATTR_TENSOR_IS_BY_VALUE, CUDNN_TYPE_BOOLEAN}};
    case CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR:
      return {{CUDNN_ATTR_CONVOLUTION_COMP_TYPE, CUDNN_TYPE_DATA_TYPE},
              {CUDNN_ATTR_CONVOLUTION_CONV_MODE, CUDNN_TYPE_CONVOLUTION_MODE},
              {CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, kInteger},
              {CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, kInteger},
              {CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, kInteger},
              {CUDNN_ATTR_CONVOLUTION_DILATIONS, kInteger},
              {CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, kInteger}};
    case CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR:
      return {{CUDNN_ATTR_OPERATIONGRAPH_OPS, kPart}, {CUDNN_ATTR_OPERATIONGRAPH_HANDLE, CUDNN_TYPE_HANDLE}};
    case CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR:
      return {{CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, kPart}, {CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_TYPE_HEUR_MODE}};
    case CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR:
      return {{CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, kPart}, {CUDNN_ATTR_EXECUTION_PLAN_HANDLE, CUDNN_TYPE_HANDLE}};
    case CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR:
      return {{CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, kInteger},
              {CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR},
              {CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR}};
    default: return {};
  }
}

size_t size_of(Type type) {
  if (type == CUDNN_TYPE_BOOLEAN) return sizeof(bool);
  const bool is_wide = type == CUDNN_TYPE_INT64 || type == CUDNN_TYPE_VOID_PTR || type == CUDNN_TYPE_HANDLE ||
                       type == CUDNN_TYPE_BACKEND_DESCRIPTOR;
  return is_wide ? 8 : 4;
}

struct Descriptor {
  Kind kind;
  bool is_final = false;
  std::map<Name, std::vector<char>> settings;
  // Each stage hands these on to the next.
  std::optional<Convolution> convolution;
  Engine engine;

  template <class T>
  std::vector<T> all(Name name) const {
    const std::vector<char>& bytes = settings.at(name);
    std::vector<T> values(bytes.size() / sizeof(T));
    std::memcpy(values.data(), bytes.data(), bytes.size());
    return values;
  }
  template <class T>
  T one(Name name) const {
    return all<T>(name).at(0);
  }
};

auto& descriptors() {
  static auto& living = *new std::map<const void*, std::unique_ptr<Descriptor>>;
  return living;
}

// Null unless it is alive, of this kind, and finalised or not as asked.
Descriptor* find(const void* raw, std::optional<Kind> kind, bool is_final) {
  const auto found = descriptors().find(raw);
  const bool fits = found != descriptors().end() && found->second->is_final == is_final &&
                    found->second->kind == kind.value_or(found->second->kind);
  return fits ? found->second.get() : nullptr;
}

const Descriptor* part_of(const Descriptor& whole, Name name, std::optional<Kind> kind) {
  const std::vector<void*> parts = whole.all<void*>(name);
  return parts.size() == 1 ? find(parts[0], kind, /*is_final=*/true) : nullptr;
}

cudnnStatus_t create_descriptor(Kind kind, cudnnBackendDescriptor_t* raw) {
  const bool is_filled_by_cudnn = kind == CUDNN_BACKEND_ENGINECFG_DESCRIPTOR || kind == CUDNN_BACKEND_ENGINE_DESCRIPTOR;
  if (settings_of(kind).empty() && !is_filled_by_cudnn) return CUDNN_STATUS_NOT_SUPPORTED;
  auto made = std::make_unique<Descriptor>(Descriptor{kind});
  *raw = made.get();
  descriptors()[*raw] = std::move(made);
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t destroy_descriptor(cudnnBackendDescriptor_t raw) {
  return require(descriptors().erase(raw) == 1, "a descriptor was destroyed twice");
}

cudnnStatus_t set_attribute(cudnnBackendDescriptor_t raw, Name name, Type type, int64_t count, const void* values) {
  Descriptor* const descriptor = find(raw, {}, /*is_final=*/false);
  if (descriptor == nullptr) return require(false, "a descriptor was changed after it was finalised or destroyed");
  const std::map<Name, Type> allowed = settings_of(descriptor->kind);
  if (!allowed.contains(name) || allowed.at(name) != type || count < 1)
    return require(false, "an attribute is not this descriptor's, is empty or has another type");
  const auto* bytes = static_cast<const char*>(values);
  descriptor->settings[name].assign(bytes, bytes + count * size_of(type));
  return CUDNN_STATUS_SUCCESS;
}

// ---- Finalising

cudnnStatus_t finalize_convolution(Descriptor& operation, const Pass& pass) {
  const Descriptor* const settings = part_of(operation, pass.settings, CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR);
  std::array<Numbers, 3> sizes;
  std::array<TensorFacts, 3> facts{};
  for (int i = 0; i < 3; ++i) {
    const Descriptor* const tensor = part_of(operation, pass.tensors[i], CUDNN_BACKEND_TENSOR_DESCRIPTOR);
    if (tensor == nullptr || settings == nullptr) return require(false, "a part of a convolution is not finalised");
    const Numbers& s = sizes[i] = tensor->all<int64_t>(CUDNN_ATTR_TENSOR_DIMENSIONS);
    if (s.size() != 4 || std::ranges::min(s) < 1 ||
        tensor->all<int64_t>(CUDNN_ATTR_TENSOR_STRIDES) != Numbers{s[1] * s[2] * s[3], 1, s[1] * s[3], s[1]}) {
      return require(false, "a tensor is not dense NHWC, with its sizes listed as NCHW");
    }
    const auto type = tensor->one<cudnnDataType_t>(CUDNN_ATTR_TENSOR_DATA_TYPE);
    facts[i] = {tensor->one<int64_t>(CUDNN_ATTR_TENSOR_UNIQUE_ID),
                tensor->one<int64_t>(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT), s[0] * s[1] * s[2] * s[3],
                type == CUDNN_DATA_FLOAT ? DType::f32 : (type == CUDNN_DATA_BFLOAT16 ? DType::bf16 : DType::f16)};
  }
  const Numbers &x = sizes[0], &weight = sizes[1], &y = sizes[2];
  const Numbers before = settings->all<int64_t>(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS),
                after = settings->all<int64_t>(CUDNN_ATTR_CONVOLUTION_POST_PADDINGS),
                strides = settings->all<int64_t>(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES);
  const auto slides = [&](int axis) {
    return std::min(before.at(axis), after.at(axis)) >= 0 && strides.at(axis) > 0 &&
           y[2 + axis] == 1 + (x[2 + axis] + before[axis] + after[axis] - weight[2 + axis]) / strides[axis];
  };
  const char* objection = nullptr;
  if (!slides(0) || !slides(1) || x[0] != y[0] || x[1] % weight[1] != 0 || y[1] != weight[0])
    objection = "the tensors of a convolution do not agree";
  if (settings->one<cudnnConvolutionMode_t>(CUDNN_ATTR_CONVOLUTION_CONV_MODE) != CUDNN_CROSS_CORRELATION ||
      settings->one<cudnnDataType_t>(CUDNN_ATTR_CONVOLUTION_COMP_TYPE) != CUDNN_DATA_FLOAT ||
      settings->one<int64_t>(CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS) != 2 || strides[0] != strides[1] ||
      settings->all<int64_t>(CUDNN_ATTR_CONVOLUTION_DILATIONS) != Numbers{1, 1}) {
    objection = "a convolution is not a plain cross-correlation that sums in fp32";
  }
  if (operation.one<float>(pass.alpha) != 1 || operation.one<float>(pass.beta) != 0)
    objection = "the result is blended";
  if (std::set{facts[0].id, facts[1].id, facts[2].id}.size() != 3) objection = "two tensors have one id";
  if (objection != nullptr) return require(false, objection);
  if (x[1] != weight[1]) return CUDNN_STATUS_NOT_SUPPORTED;  // groups, which the real library has

  const auto n = [](int64_t number) { return static_cast<int>(number); };
  operation.convolution = {&pass,
                           {n(x[0]), n(x[2]), n(x[3]), n(x[1]), n(weight[2]), n(weight[3]), n(strides[0]), n(before[0]),
                            n(before[1]), n(y[2]), n(y[3]), n(y[1])},
                           facts};
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t inherit(Descriptor& descriptor, Name name, std::optional<Kind> kind) {
  const Descriptor* const part = part_of(descriptor, name, kind);
  if (part == nullptr || !part->convolution) return require(false, "a part is of another kind, or is not finalised");
  descriptor.convolution = part->convolution;
  descriptor.engine = part->engine;
  return require(machine().capture == 0, "a convolution was planned during a capture");
}

cudnnStatus_t check_and_derive(Descriptor& descriptor) {
  for (const auto& [name, type] : settings_of(descriptor.kind)) {
    if (!descriptor.settings.contains(name) && name != CUDNN_ATTR_TENSOR_IS_BY_VALUE)
      return require(false, "a required attribute is not set");
  }
  for (const Pass& pass : kPasses) {
    if (descriptor.kind == pass.kind) return finalize_convolution(descriptor, pass);
  }
  switch (descriptor.kind) {
    case CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR: return inherit(descriptor, CUDNN_ATTR_OPERATIONGRAPH_OPS, {});
    case CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR:
      return inherit(descriptor, CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR);
    case CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR: {
      const cudnnStatus_t status =
          inherit(descriptor, CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, CUDNN_BACKEND_ENGINECFG_DESCRIPTOR);
      return descriptor.engine.is_supported ? status : CUDNN_STATUS_NOT_SUPPORTED;
    }
    default: return CUDNN_STATUS_SUCCESS;
  }
}

cudnnStatus_t finalize(cudnnBackendDescriptor_t raw) {
  Descriptor* const descriptor = find(raw, {}, /*is_final=*/false);
  if (descriptor == nullptr) return require(false, "a descriptor was finalised twice, or after it was destroyed");
  const cudnnStatus_t status = check_and_derive(*descriptor);
  descriptor->is_final = status == CUDNN_STATUS_SUCCESS;
  return status;
}

// ---- Asking

cudnnStatus_t get_attribute(cudnnBackendDescriptor_t raw, Name name, Type type, int64_t room, int64_t* count,
                            void* values) {
  const auto asks = [&](Kind kind, Name wanted, Type of_type) {
    return name == wanted && type == of_type && find(raw, kind, /*is_final=*/true) != nullptr;
  };
  const Descriptor* const source = find(raw, {}, /*is_final=*/true);
  const auto give = [&]<class T>(const std::vector<T>& all) {
    *count = room == 0 ? std::ssize(all) : std::min<int64_t>(room, std::ssize(all));
    if (room > 0) std::copy_n(all.begin(), *count, static_cast<T*>(values));
    return CUDNN_STATUS_SUCCESS;
  };
  // The caller has made the descriptors, and they come back finalised.
  const auto fill = [&](Kind kind, const std::vector<Engine>& engines) {
    *count = room == 0 ? std::ssize(engines) : std::min<int64_t>(room, std::ssize(engines));
    for (int64_t i = 0; room > 0 && i < *count; ++i) {
      Descriptor* const empty = find(static_cast<void**>(values)[i], kind, /*is_final=*/false);
      if (empty == nullptr) return require(false, "a result was to go into no fresh descriptor of its kind");
      *empty = {kind, true, {}, source->convolution, engines[i]};
    }
    return CUDNN_STATUS_SUCCESS;
  };

  if (asks(CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR, CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_TYPE_BACKEND_DESCRIPTOR)) {
    return fill(CUDNN_BACKEND_ENGINECFG_DESCRIPTOR,
                engines_for(*source->convolution, source->one<cudnnBackendHeurMode_t>(CUDNN_ATTR_ENGINEHEUR_MODE)));
  }
  if (asks(CUDNN_BACKEND_ENGINECFG_DESCRIPTOR, CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_TYPE_BACKEND_DESCRIPTOR))
    return fill(CUDNN_BACKEND_ENGINE_DESCRIPTOR, {source->engine});
  if (asks(CUDNN_BACKEND_ENGINE_DESCRIPTOR, CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, CUDNN_TYPE_NUMERICAL_NOTE))
    return give(source->engine.notes);
  if (asks(CUDNN_BACKEND_ENGINE_DESCRIPTOR, CUDNN_ATTR_ENGINE_BEHAVIOR_NOTE, CUDNN_TYPE_BEHAVIOR_NOTE))
    return give(std::vector(source->engine.is_compiled ? 1 : 0, CUDNN_BEHAVIOR_NOTE_RUNTIME_COMPILATION));
  if (asks(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR, CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, CUDNN_TYPE_INT64))
    return give(Numbers{static_cast<int64_t>(source->engine.workspace_bytes)});
  return require(false, "an attribute is not this descriptor's, has another type, or was asked for too early");
}

// ---- Running

cudnnStatus_t execute(cudnnHandle_t handle, cudnnBackendDescriptor_t raw_plan, cudnnBackendDescriptor_t raw_pack) {
  const Descriptor* const plan = find(raw_plan, CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR, /*is_final=*/true);
  const Descriptor* const pack = find(raw_pack, CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR, /*is_final=*/true);
  if (plan == nullptr || pack == nullptr) return require(false, "a plan or a variant pack is not finalised");
  if (!plan->engine.is_fit) return require(false, "the engine is random, rough, slow or too greedy");

  const auto is_usable = [](const void* address, size_t bytes, int64_t alignment) {
    return memory().holds(address, bytes) && reinterpret_cast<uintptr_t>(address) % alignment == 0;
  };
  const Convolution convolution = *plan->convolution;
  const Numbers ids = pack->all<int64_t>(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS);
  const std::vector<void*> pointers = pack->all<void*>(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS);
  std::array<void*, 3> addresses{};
  for (int i = 0; i < 3; ++i) {
    const TensorFacts& tensor = convolution.tensors[i];
    const size_t place = std::ranges::find(ids, tensor.id) - ids.begin();
    if (pointers.size() == ids.size() && place < ids.size()) addresses[i] = pointers[place];
    if (!is_usable(addresses[i], tensor.bytes(), tensor.alignment))
      return require(false, "a tensor is missing, is misaligned or leaves its allocation");
  }
  void* const workspace = pack->one<void*>(CUDNN_ATTR_VARIANT_PACK_WORKSPACE);
  const size_t workspace_bytes = plan->engine.workspace_bytes;
  if (workspace_bytes > 0 && !is_usable(workspace, workspace_bytes, 128))
    return require(false, "the workspace is too small or misaligned");

  ++machine().counts.cudnn_calls;
  const auto work = [=](Footprint& footprint) {
    const auto spoil_workspace = [&] { std::fill_n(static_cast<unsigned char*>(workspace), workspace_bytes, kPoison); };
    spoil_workspace();  // on both sides, so that sharing memory with any tensor shows
    compute(convolution, addresses);
    spoil_workspace();
    for (int i = 0; i < 3; ++i) {
      Ranges& touched = i == convolution.pass->result ? footprint.all.written : footprint.all.read;
      touched.add(addresses[i], convolution.tensors[i].bytes());
    }
    if (workspace_bytes > 0) footprint.all.written.add(workspace, workspace_bytes);
  };
  const bool is_queued = enqueue(handle->stream, {Work::Kind::library, convolution.pass->call, work}) == cudaSuccess;
  return is_queued ? CUDNN_STATUS_SUCCESS : CUDNN_STATUS_BAD_PARAM;
}

// The cast holds each stand-in to the signature in cuDNN's header.
#define EFFNET_AS(function, stand_in)                 \
  std::pair<const std::string_view, void*>(#function, \
                                           reinterpret_cast<void*>(static_cast<decltype(&(function))>(stand_in)))

const StandIn stand_in(kernels::cuda::Nvidia::cudnn,
                       {EFFNET_AS(cudnnGetErrorString, describe), EFFNET_AS(cudnnCreate, create),
                        EFFNET_AS(cudnnDestroy, destroy), EFFNET_AS(cudnnSetStream, set_stream),
                        EFFNET_AS(cudnnBackendCreateDescriptor, create_descriptor),
                        EFFNET_AS(cudnnBackendDestroyDescriptor, destroy_descriptor),
                        EFFNET_AS(cudnnBackendSetAttribute, set_attribute), EFFNET_AS(cudnnBackendFinalize, finalize),
                        EFFNET_AS(cudnnBackendGetAttribute, get_attribute), EFFNET_AS(cudnnBackendExecute, execute)});

#undef EFFNET_AS

}  // namespace
}  // namespace effnet::simulator::cudnn
#endif
