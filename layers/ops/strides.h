// What the ops share to describe tensors to kernels.
#pragma once

#include <vector>

#include "effnet/kernels/backend.h"
#include "effnet/tensor/tensor.h"

namespace effnet {

// For each axis, how many elements lie between one position and the next.
using Strides = std::vector<int64_t>;

Strides dense_strides(const Shape& shape);
// The strides that read a dense `shape` as if it had been repeated to `target`.
Strides broadcast_strides(const Shape& shape, const Shape& target);
// The shape that both can be repeated to. The error names `op`.
Shape broadcast_shape(const char* op, const Shape& a, const Shape& b);
kernels::Walk make_walk(const Shape& shape, const Strides& first, const Strides& second);

// [samples][all the middle axes][channels]
kernels::Extent extent_of(const Tensor& x);
// A size for a kernel, which counts in int.
int checked_int(int64_t size);
void require_same_device(const char* op, const Tensor& a, const Tensor& b);

// x, if the kernels of its device can read its type as a view (see kernels/plain.h), and otherwise x in fp32.
Tensor readable(const Tensor& x);
// These two record nothing, and take readable tensors. The first reads a new tensor from x, at these strides.
Tensor gather(const Tensor& x, const Shape& shape, const Strides& strides, DType type, int64_t first = 0);
Tensor binary_value(const char* name, kernels::Binary op, const Tensor& a, const Tensor& b, DType type = DType::f32);

}  // namespace effnet
