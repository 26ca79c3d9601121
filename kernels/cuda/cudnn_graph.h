// cuDNN's graph API, for the back end and for the benchmarks. Everything in it is a descriptor, which is given
// attributes and then finalised:
//
//   tensors -> an operation -> a graph -> heuristics, which list engine configurations -> a plan for each
//
// A plan is run with a "variant pack", which gives each tensor's address. Whatever cuDNN refuses throws a CudnnError.
#pragma once

#include <cudnn.h>

#include <algorithm>
#include <array>
#include <memory>
#include <set>
#include <vector>

#include "effnet/kernels/cuda/cudnn.h"
#include "effnet/kernels/cuda/libraries.h"
#include "effnet/kernels/platform/error.h"

#define EFFNET_DNN(function) EFFNET_LOADED(cudnn, function)

namespace effnet::kernels::cuda::dnn {

class CudnnError : public Error {
 public:
  using Error::Error;
};

void check_cudnn(cudnnStatus_t status, const char* action);

inline cudnnDataType_t cudnn_type(DType type) {
  return type == DType::f32 ? CUDNN_DATA_FLOAT : type == DType::bf16 ? CUDNN_DATA_BFLOAT16 : CUDNN_DATA_HALF;
}

// For work in this stream.
std::shared_ptr<cudnnContext> open_handle(cudaStream_t stream);

class Descriptor {
 public:
  explicit Descriptor(cudnnBackendDescriptorType_t type) {
    cudnnBackendDescriptor_t made = nullptr;
    check_cudnn(EFFNET_DNN(cudnnBackendCreateDescriptor)(type, &made), "make a descriptor");
    raw_ = {made, EFFNET_DNN(cudnnBackendDestroyDescriptor)};
  }

  cudnnBackendDescriptor_t raw() const { return raw_.get(); }

  template <class T>
  Descriptor& set(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type, const T* values, size_t count) {
    check_cudnn(EFFNET_DNN(cudnnBackendSetAttribute)(raw(), name, type, count, values), "take a setting");
    return *this;
  }
  template <class T>
  Descriptor& set(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type, T value) {
    return set(name, type, &value, 1);
  }
  Descriptor& set(cudnnBackendAttributeName_t name, const std::vector<int64_t>& values) {
    return set(name, CUDNN_TYPE_INT64, values.data(), values.size());
  }
  // It keeps `part` alive.
  Descriptor& set(cudnnBackendAttributeName_t name, const Descriptor& part) {
    parts_.push_back(part);
    return set(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, part.raw());
  }

  Descriptor& finalize(const char* action = "describe the operation") {
    check_cudnn(EFFNET_DNN(cudnnBackendFinalize)(raw()), action);
    return *this;
  }

  // Returns how many values there are.
  int64_t get(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type, void* values, int64_t room) const {
    int64_t count = 0;
    check_cudnn(EFFNET_DNN(cudnnBackendGetAttribute)(raw(), name, type, room, &count, values), "tell a setting");
    return count;
  }
  template <class T = int64_t>
  T get(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type = CUDNN_TYPE_INT64) const {
    T value{};
    get(name, type, &value, 1);
    return value;
  }
  // cuDNN fills descriptors that the caller has made.
  std::vector<Descriptor> get_parts(cudnnBackendAttributeName_t name, cudnnBackendDescriptorType_t type,
                                    int64_t most) const {
    std::vector<Descriptor> parts;
    std::vector<cudnnBackendDescriptor_t> raws;
    while (std::ssize(parts) < most) {
      parts.emplace_back(type).parts_.push_back(*this);
      raws.push_back(parts.back().raw());
    }
    const int64_t count = most > 0 ? get(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, raws.data(), most) : 0;
    parts.erase(parts.begin() + std::min(count, most), parts.end());
    return parts;
  }

 private:
  std::vector<Descriptor> parts_;
  std::shared_ptr<void> raw_;  // destroyed before its parts
};

struct TensorLayout {
  std::vector<int64_t> sizes, strides;

  // Sizes are listed as NCHW, and the strides say that channels lie side by side.
  static TensorLayout nhwc(int64_t n, int64_t h, int64_t w, int64_t c) {
    return {{n, c, h, w}, {h * w * c, 1, w * c, c}};
  }
};

// Ids count from 1, in the order of execute()'s addresses. A tensor `by_value` is a number on the host.
Descriptor describe_tensor(int64_t id, const TensorLayout& layout, DType type, bool by_value = false);

// Each of the three tensors may stand for its gradient. A filter that sees one channel makes it depthwise.
Descriptor describe_convolution(ConvolutionPass pass, const Window& w, const Descriptor& x, const Descriptor& weight,
                                const Descriptor& y);

// Of one operation, which this finalises.
Descriptor graph_of(cudnnHandle_t handle, Descriptor operation);

// An engine with values for its knobs.
class Configuration {
 public:
  explicit Configuration(Descriptor configuration);

  const Descriptor& descriptor() const { return configuration_; }
  const Descriptor& engine() const { return engine_; }
  // How it computes: on tensor cores, with atomics, and so on.
  std::set<cudnnBackendNumericalNote_t> numerical_notes() const;
  // Then planning takes about half a second.
  bool is_compiled_when_planned() const;

 private:
  Descriptor configuration_, engine_;
};

// The likeliest to be fast come first. Some may turn out not to support the graph when they are planned.
std::vector<Configuration> configurations(const Descriptor& graph, cudnnBackendHeurMode_t mode, int64_t most);

class Plan {
 public:
  Plan(cudnnHandle_t handle, const Configuration& configuration);

  size_t workspace_bytes() const { return workspace_bytes_; }
  // Only launches kernels, so a CUDA graph can capture it. The tensors must be aligned to 16 bytes.
  void execute(const std::vector<const void*>& addresses, void* workspace) const;

 private:
  cudnnHandle_t handle_;
  Descriptor plan_{CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR};
  size_t workspace_bytes_;
};

}  // namespace effnet::kernels::cuda::dnn
