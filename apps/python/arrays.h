// Between tensors and other libraries' arrays.
#pragma once

#include <nanobind/ndarray.h>

#include "effnet/apps/python/locks.h"
#include "effnet/tensor/tensor.h"

namespace effnet::python {

inline bool is_anything(nb::handle /*object*/) { return true; }

// An argument for tensor_of().
class TensorLike : public nb::object {
  NB_OBJECT_DEFAULT(TensorLike, nb::object, "numpy.typing.ArrayLike", is_anything)
};

// A result, named for the stubs.
class NumpyArray : public nb::object {
  NB_OBJECT_DEFAULT(NumpyArray, nb::object, "numpy.typing.NDArray[typing.Any]", is_anything)
};

// A Tensor as it is. Anything else that NumPy can read is copied to `device`: whole numbers as i32, but for u8, and all
// others as f32.
Tensor tensor_of(nb::handle values, Device device = Device::cpu());
// The device of a Tensor, and the CPU for anything else.
Device device_of(nb::handle values);

// Shares the memory of an array on the CPU that is dense, writable and of a tensor's type. Otherwise it is false.
Tensor tensor_sharing(nb::handle array);

// An object with __dlpack__() that shares the tensor's memory, on any device.
nb::object lend(const Tensor& tensor);
// Shares the memory of a tensor on the CPU. Any other is copied, and bf16, which NumPy lacks, is widened.
NumpyArray numpy_of(const Tensor& tensor);
bool numpy_can_share(const Tensor& tensor);
// DLPack's kind of device, and its number.
std::pair<int, int> dlpack_device(Device device);

// `grad` with the type and on the device of x.
Tensor gradient_for(const Tensor& x, const Tensor& grad);

// "cpu", "cuda", "cuda:1", "auto" or "reference".
Device device_named(const std::string& name);

}  // namespace effnet::python
