#include "effnet/tensor/tensor.h"

#include <fmt/core.h>

#include <array>

#include "effnet/kernels/platform/error.h"
#include "effnet/tensor/tensor_impl.h"

namespace effnet {
namespace {

template <class Next>
Tensor generate(Shape shape, Device device, const Next& next) {
  std::vector<float> values(element_count(shape));
  for (float& value : values) value = static_cast<float>(next());
  return Tensor::from(std::move(shape), values, device);
}

void require_type(const Tensor& tensor, DType type) {
  if (tensor.dtype() == type) return;
  throw Error(fmt::format("a tensor of {} was given where {} is needed", to_string(tensor.dtype()), to_string(type)));
}

void require_alike(const char* op, const Tensor& a, const Tensor& b) {
  require_type(b, a.dtype());
  if (a.size() == b.size()) return;
  throw Error(fmt::format("{}: the shapes {} and {} differ in size", op, to_string(a.shape()), to_string(b.shape())));
}

}  // namespace

int64_t element_count(const Shape& shape) {
  constexpr int64_t kLargest = int64_t{1} << 48;
  int64_t count = 1;
  for (const int64_t size : shape) {
    if (size <= 0 || size > kLargest / count) {
      throw Error(
          fmt::format("no tensor has the shape {}: sizes must be positive, and fit in memory", to_string(shape)));
    }
    count *= size;
  }
  return count;
}

std::string to_string(const Shape& shape) {
  std::string text;
  for (const int64_t size : shape) text += fmt::format("{}{}", text.empty() ? "" : ", ", size);
  return "[" + text + "]";
}

std::string to_string(DType type) { return std::array{"f32", "bf16", "f16", "i32", "u8"}[static_cast<int>(type)]; }

Tensor Tensor::empty(Shape shape, Device device, DType type) {
  auto storage = std::make_shared<Storage>(device.context(), element_count(shape) * size_of(type));
  Tensor tensor;
  tensor.impl_ = std::make_shared<Impl>(Impl{device, std::move(storage), 0, std::move(shape), type});
  return tensor;
}

Tensor Tensor::zeros(Shape shape, Device device, DType type) {
  Tensor tensor = empty(std::move(shape), device, type);
  tensor.zero();
  return tensor;
}

Tensor Tensor::full(Shape shape, float value, Device device) {
  Tensor tensor = empty(std::move(shape), device);
  device.kernels().fill(tensor.mutable_data(), tensor.size(), value);
  return tensor;
}

Tensor Tensor::from(Shape shape, const std::vector<float>& values, Device device) {
  if (element_count(shape) != static_cast<int64_t>(values.size())) {
    throw Error(fmt::format("{} values do not fill the shape {}", values.size(), to_string(shape)));
  }
  Tensor tensor = empty(std::move(shape), device);
  tensor.upload(values.data());
  return tensor;
}

Tensor Tensor::labels(const std::vector<int32_t>& values, Device device) {
  Tensor tensor = empty({static_cast<int64_t>(values.size())}, device, DType::i32);
  tensor.upload(values.data());
  return tensor;
}

Tensor Tensor::normal(Shape shape, Random& random, float deviation, Device device) {
  return generate(std::move(shape), device, [&] { return deviation * random.normal(); });
}

Tensor Tensor::uniform(Shape shape, Random& random, float low, float high, Device device) {
  return generate(std::move(shape), device, [&] { return random.uniform(low, high); });
}

Tensor::Impl& Tensor::impl() const {
  if (!impl_) throw Error("a tensor was used that is not there, such as a gradient before any backward pass");
  return *impl_;
}

const Shape& Tensor::shape() const { return impl().shape; }
DType Tensor::dtype() const { return impl().dtype; }
Device Tensor::device() const { return impl().device; }

int Tensor::axis_index(int axis) const {
  if (axis < -rank() || axis >= rank())
    throw Error(fmt::format("the shape {} has no axis {}", to_string(shape()), axis));
  return axis < 0 ? axis + rank() : axis;
}

std::vector<float> Tensor::values() const {
  if (dtype() != DType::f32) {
    Tensor exact = empty(shape(), device());
    device().kernels().convert(view(), exact.mutable_view(), size());
    return exact.values();
  }
  std::vector<float> values(size());
  download(values.data());
  return values;
}

float Tensor::item() const {
  if (size() != 1) throw Error(fmt::format("item: a tensor of shape {} is not a single number", to_string(shape())));
  return values()[0];
}

void Tensor::download(void* to) const {
  device().context().require_host_access("read a tensor on the host");
  device().backend().download(to, view().data, bytes());
}

void Tensor::upload(const void* from) {
  device().context().require_host_access("fill a tensor from the host");
  device().backend().upload(mutable_view().data, from, bytes());
}

const float* Tensor::data() const {
  require_type(*this, DType::f32);
  return view().as<float>();
}

float* Tensor::mutable_data() {
  require_type(*this, DType::f32);
  return mutable_view().as<float>();
}

kernels::ConstView Tensor::view() const { return {impl().storage->read() + impl().first * size_of(dtype()), dtype()}; }
kernels::View Tensor::mutable_view() { return {impl().storage->write() + impl().first * size_of(dtype()), dtype()}; }

const void* Tensor::rounded(DType type) const {
  const float* exact = data();
  if (type == DType::f32) return exact;
  return impl().storage->rounded(type) + impl().first * size_of(type);
}

uint64_t Tensor::version() const { return impl().storage->assume_version(); }

Tensor Tensor::borrow(std::shared_ptr<void> values, Shape shape, DType type) {
  const Device cpu = Device::cpu();
  auto storage = std::make_shared<Storage>(cpu.context(), element_count(shape) * size_of(type), std::move(values));
  Tensor tensor;
  tensor.impl_ = std::make_shared<Impl>(Impl{cpu, std::move(storage), 0, std::move(shape), type});
  return tensor;
}

std::shared_ptr<void> Tensor::lend() const { return {impl().storage->lend(), const_cast<void*>(view().data)}; }

void Tensor::zero() { device().backend().zero(mutable_view().data, bytes()); }

void Tensor::copy_from(const Tensor& source) {
  require_alike("copy_from", *this, source);
  if (source.device() == device()) {
    if (source.view().data != view().data) device().backend().copy(mutable_view().data, source.view().data, bytes());
  } else if (source.device().is_host()) {
    upload(source.view().data);
  } else if (device().is_host()) {
    source.download(mutable_view().data);
  } else {
    copy_from(source.to(Device::cpu()));
  }
}

void Tensor::accumulate(const Tensor& other) {
  require_alike("accumulate", *this, other);
  if (!is_floating(dtype())) require_type(*this, DType::f32);
  const Tensor here = other.to(device());
  device().kernels().accumulate(here.view(), mutable_view(), size());
}

Tensor Tensor::clone() const {
  Tensor copy = empty(shape(), device(), dtype());
  copy.copy_from(*this);
  return copy;
}

Tensor Tensor::to(Device target) const {
  if (target == device()) return detach();
  Tensor copy = empty(shape(), target, dtype());
  copy.copy_from(*this);
  return copy;
}

Tensor Tensor::detach() const { return alias(shape()); }

Tensor Tensor::alias(Shape new_shape, int64_t first) const {
  if (first < 0 || first + element_count(new_shape) > size()) {
    throw Error(fmt::format("alias: {} from element {} on does not lie in {}", to_string(new_shape), first,
                            to_string(shape())));
  }
  Tensor part;
  part.impl_ =
      std::make_shared<Impl>(Impl{device(), impl().storage, impl().first + first, std::move(new_shape), dtype()});
  return part;
}

bool Tensor::requires_grad() const { return impl_ && (impl_->is_trainable || impl_->node); }

bool Tensor::is_leaf() const { return !impl().node; }

Tensor& Tensor::set_requires_grad(bool required) {
  if (impl().node) throw Error("set_requires_grad: this tensor is the result of an op. Call detach() first");
  if (!is_floating(dtype())) require_type(*this, DType::f32);
  impl().is_trainable = required;
  return *this;
}

Tensor Tensor::grad() const { return impl().grad; }

Tensor Tensor::grad_buffer() const {
  if (!impl().grad) impl().grad = zeros(shape(), device(), dtype());
  return impl().grad;
}

void Tensor::rebind(const Tensor& values, const Tensor& grad) {
  require_alike("rebind", *this, values);
  ++device().context().bindings;
  impl().device = values.device();
  impl().first = values.impl().first;
  impl().storage = values.impl().storage;
  impl().grad = grad;
}

}  // namespace effnet
