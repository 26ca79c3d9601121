// A tensor: a dense, row-major array on one device, which remembers how it was computed.
//
// A Tensor is a handle. Copies share their values and their gradient; clone() makes new ones.
// Images and activations are NHWC: [batch][height][width][channels].
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "effnet/kernels/view.h"
#include "effnet/tensor/device.h"
#include "effnet/tensor/random.h"

namespace effnet {

using Shape = std::vector<int64_t>;

int64_t element_count(const Shape& shape);
std::string to_string(const Shape& shape);  // "[2, 3]"
std::string to_string(DType type);          // "f32"

struct Node;

class Tensor {
 public:
  // A tensor that is not there, such as the gradient of something that needs none. It converts to false.
  Tensor() = default;

  static Tensor empty(Shape shape, Device device = Device::cpu(), DType type = DType::f32);
  static Tensor zeros(Shape shape, Device device = Device::cpu(), DType type = DType::f32);
  static Tensor full(Shape shape, float value, Device device = Device::cpu());
  static Tensor from(Shape shape, const std::vector<float>& values, Device device = Device::cpu());
  static Tensor labels(const std::vector<int32_t>& values, Device device = Device::cpu());
  static Tensor normal(Shape shape, Random& random, float deviation = 1, Device device = Device::cpu());
  static Tensor uniform(Shape shape, Random& random, float low, float high, Device device = Device::cpu());

  explicit operator bool() const { return impl_ != nullptr; }
  bool is(const Tensor& other) const { return impl_ == other.impl_; }

  const Shape& shape() const;
  int rank() const { return static_cast<int>(shape().size()); }
  int64_t size() const { return element_count(shape()); }
  int64_t size(int axis) const { return shape()[axis_index(axis)]; }
  int axis_index(int axis) const;  // a negative axis counts from the end
  size_t bytes() const { return size() * size_of(dtype()); }
  DType dtype() const;
  Device device() const;

  // ---- Values, through the host. Reading waits for the device; neither is allowed while a graph is captured. ----

  std::vector<float> values() const;  // of any type
  float item() const;
  void download(void* to) const;  // bytes() of them
  void upload(const void* from);

  // ---- Values, for kernels. The pointers are the device's. Asking for write access counts as a write. ----

  const float* data() const;  // f32 only
  float* mutable_data();
  kernels::ConstView view() const;
  kernels::View mutable_view();
  // The values in a 16-bit type, from a copy of the whole storage that is refreshed after any write to it.
  const void* rounded(DType type) const;
  // Changes with every write to the storage. A captured graph that has looked at it is dropped when it changes.
  uint64_t version() const;

  // ---- Memory that is shared with code outside effnet, which may write to it at any time. ----

  // On the CPU. The values stay valid while the pointer lives.
  static Tensor borrow(std::shared_ptr<void> values, Shape shape, DType type);
  // The values on their device, which stay valid until the pointer goes.
  std::shared_ptr<void> lend() const;

  // ---- In place. Autograd does not follow these, and refuses a backward pass whose inputs they changed. ----

  void zero();
  void copy_from(const Tensor& source);  // of the same size and type, on any device
  void accumulate(const Tensor& other);  // this += other

  // ---- New tensors that autograd does not connect to this one. ----

  Tensor clone() const;
  Tensor to(Device target) const;  // shares the values if they are there already
  Tensor detach() const;           // shares the values
  // Shares the values from element `first` on. Kernels want `first` to be a multiple of 16.
  Tensor alias(Shape shape, int64_t first = 0) const;

  // ---- Autograd: see autograd.h. ----

  bool requires_grad() const;
  bool is_leaf() const;                             // no recorded op made it
  Tensor& set_requires_grad(bool required = true);  // for a leaf
  // What backward passes have added up so far; false before the first.
  Tensor grad() const;
  // The same, but zeros before the first, for kernels to add to.
  Tensor grad_buffer() const;
  void backward() const;  // of a single number
  void backward(const Tensor& grad) const;

  // Makes every handle to this tensor use the storage of `values`, and of `grad` for its gradient. This is how modules
  // change devices and how optimizers gather parameters into flat buffers.
  void rebind(const Tensor& values, const Tensor& grad = {});

 private:
  struct Impl;
  Impl& impl() const;
  friend struct Node;

  std::shared_ptr<Impl> impl_;
};

}  // namespace effnet
