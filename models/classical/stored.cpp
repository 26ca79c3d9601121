#include <fmt/core.h>

#include <algorithm>

#include "effnet/kernels/platform/error.h"
#include "effnet/models/classical/methods.h"

namespace effnet::classical {
namespace {

Tensor find_stored(const NamedTensors& tensors, const std::string& name, DType type, const Shape& shape) {
  const auto found = tensors.find(name);
  if (found == tensors.end()) Stored::refuse(name, "is missing");
  const Tensor& tensor = found->second;
  const auto fits = [](int64_t size, int64_t wanted) {
    return size > 0 && size <= INT32_MAX && (wanted == Stored::kAny || size == wanted);
  };
  if (tensor.dtype() != type || !std::ranges::equal(tensor.shape(), shape, fits)) {
    Stored::refuse(name, fmt::format("is {} {}, not {} {}", to_string(tensor.dtype()), to_string(tensor.shape()),
                                     to_string(type), to_string(shape)));
  }
  return tensor;
}

}  // namespace

void Stored::refuse(const std::string& name, const std::string& fault) {
  throw Error(fmt::format("the classifier's tensor {} {}", name, fault));
}

Tensor Stored::floats(const std::string& name, const Shape& shape) const {
  Tensor tensor = find_stored(tensors, name, DType::f32, shape);
  const auto is_finite = [](float value) { return std::isfinite(value); };
  if (!std::all_of(tensor.data(), tensor.data() + tensor.size(), is_finite)) refuse(name, "is not finite");
  return tensor;
}

std::vector<int32_t> Stored::integers(const std::string& name, const Shape& shape, int64_t low, int64_t end) const {
  const Tensor tensor = find_stored(tensors, name, DType::i32, shape);
  std::vector<int32_t> values(tensor.size());
  tensor.download(values.data());
  for (const int32_t value : values) {
    if (value < low || value >= end) refuse(name, fmt::format("holds {}, outside {} to {}", value, low, end - 1));
  }
  return values;
}

}  // namespace effnet::classical
