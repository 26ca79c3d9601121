#include "effnet/layers/ops/strides.h"

#include <fmt/core.h>

#include <limits>

#include "effnet/kernels/platform/error.h"
#include "effnet/layers/ops/ops.h"

namespace effnet {

Strides dense_strides(const Shape& shape) {
  Strides strides(shape.size(), 1);
  for (size_t axis = shape.size(); axis > 1; --axis) strides[axis - 2] = strides[axis - 1] * shape[axis - 1];
  return strides;
}

Strides broadcast_strides(const Shape& shape, const Shape& target) {
  Strides strides = dense_strides(shape);
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == 1) strides[axis] = 0;
  }
  strides.insert(strides.begin(), target.size() - shape.size(), 0);
  return strides;
}

Shape broadcast_shape(const char* op, const Shape& a, const Shape& b) {
  Shape result = a.size() >= b.size() ? a : b;
  const Shape& shorter = a.size() >= b.size() ? b : a;
  auto size = result.rbegin();
  for (auto other = shorter.rbegin(); other != shorter.rend(); ++other, ++size) {
    if (*size == 1) *size = *other;
    if (*other == *size || *other == 1) continue;
    throw Error(fmt::format("{}: the shapes {} and {} cannot be broadcast together", op, to_string(a), to_string(b)));
  }
  return result;
}

kernels::Walk make_walk(const Shape& shape, const Strides& first, const Strides& second) {
  kernels::Walk walk;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == 1) continue;
    int last = walk.rank - 1;
    const bool continues = last >= 0 && walk.first_stride[last] == first[axis] * shape[axis] &&
                           walk.second_stride[last] == second[axis] * shape[axis];
    if (!continues) {
      if (walk.rank == kernels::kMaxRank) {
        throw Error(fmt::format("the shape {} has more than {} separate axes", to_string(shape), kernels::kMaxRank));
      }
      last = walk.rank++;
      walk.size[last] = 1;
    }
    walk.size[last] *= shape[axis];
    walk.first_stride[last] = first[axis];
    walk.second_stride[last] = second[axis];
  }
  return walk.rank > 0 ? walk : kernels::Walk{1, {1}, {1}, {1}};
}

kernels::Extent extent_of(const Tensor& x) {
  return {checked_int(x.size(0)), checked_int(x.size() / x.size(0) / x.size(-1)), checked_int(x.size(-1))};
}

int checked_int(int64_t size) {
  if (size > std::numeric_limits<int>::max())
    throw Error(fmt::format("a size of {} is past the limit of 2^31 - 1", size));
  return static_cast<int>(size);
}

void require_same_device(const char* op, const Tensor& a, const Tensor& b) {
  if (a.device() == b.device()) return;
  throw Error(fmt::format("{}: one tensor is on {} and another on {}. Move one with to()", op, a.device().name(),
                          b.device().name()));
}

Tensor readable(const Tensor& x) { return !x.device().is_host() && is_floating(x.dtype()) ? x : as_f32(x); }

Tensor gather(const Tensor& x, const Shape& shape, const Strides& strides, DType type, int64_t first) {
  Tensor y = Tensor::empty(shape, x.device(), type);
  x.device().kernels().rearrange(make_walk(shape, strides, dense_strides(shape)),
                                 kernels::from_element(x.view(), first), y.mutable_view());
  return y;
}

Tensor binary_value(const char* name, kernels::Binary op, const Tensor& a, const Tensor& b, DType type) {
  require_same_device(name, a, b);
  const Shape shape = broadcast_shape(name, a.shape(), b.shape());
  Tensor y = Tensor::empty(shape, a.device(), type);
  const kernels::Walk walk = make_walk(shape, broadcast_strides(a.shape(), shape), broadcast_strides(b.shape(), shape));
  a.device().kernels().binary(op, walk, a.view(), b.view(), y.mutable_view());
  return y;
}

}  // namespace effnet
