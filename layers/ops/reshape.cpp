// Ops that only move values. The gradient of each is the opposite move.
#include <fmt/core.h>

#include <algorithm>
#include <numeric>

#include "effnet/kernels/platform/error.h"
#include "effnet/layers/ops/ops.h"
#include "effnet/layers/ops/strides.h"
#include "effnet/tensor/trace.h"

namespace effnet {
namespace {

// Writes `part` into `whole`, from position `begin` of an axis on.
void paste(const Tensor& part, Tensor& whole, int axis, int64_t begin) {
  const Strides strides = dense_strides(whole.shape());
  part.device().kernels().rearrange(make_walk(part.shape(), dense_strides(part.shape()), strides), part.view(),
                                    kernels::from_element(whole.mutable_view(), begin * strides[axis]));
}

// Where the two 16-bit types meet, bf16 has the range of both.
DType common_type(DType a, DType b) {
  return a == b ? a : (a == DType::f32 || b == DType::f32 ? DType::f32 : DType::bf16);
}

}  // namespace

Tensor reshape(const Tensor& x, Shape shape) {
  const Shape asked = shape;
  if (const auto rest = std::find(shape.begin(), shape.end(), -1); rest != shape.end()) {
    *rest = 1;
    *rest = std::max<int64_t>(1, x.size() / element_count(shape));
  }
  if (element_count(shape) != x.size()) {
    throw Error(fmt::format("reshape: {} cannot become {}", to_string(x.shape()), to_string(asked)));
  }
  return record("reshape", x.alias(shape), {x},
                [before = x.shape()](const Tensor& grad) { return Gradients{grad.alias(before)}; });
}

Tensor permute(const Tensor& input, const std::vector<int>& axes) {
  const Tensor x = as_f32(input);
  const Strides dense = dense_strides(x.shape());
  Shape shape;
  Strides strides;
  std::vector<int> inverse(x.rank(), -1);
  for (const int axis : axes) {
    inverse[x.axis_index(axis)] = static_cast<int>(shape.size());
    shape.push_back(x.size(axis));
    strides.push_back(dense[x.axis_index(axis)]);
  }
  if (axes.size() != inverse.size() || std::count(inverse.begin(), inverse.end(), -1) > 0) {
    throw Error(fmt::format("permute: {} does not name each axis of {} once",
                            to_string(Shape(axes.begin(), axes.end())), to_string(x.shape())));
  }
  return record("permute", gather(x, shape, strides, DType::f32), {x},
                [=](const Tensor& grad) { return Gradients{permute(grad, inverse)}; });
}

Tensor slice(const Tensor& input, int axis, int64_t begin, int64_t end) {
  const Tensor x = as_f32(input);
  axis = x.axis_index(axis);
  if (begin < 0 || begin >= end || end > x.size(axis)) {
    throw Error(fmt::format("slice: {} to {} is not a part of axis {} of {}", begin, end, axis, to_string(x.shape())));
  }
  Shape shape = x.shape();
  shape[axis] = end - begin;
  const Strides strides = dense_strides(x.shape());
  return record("slice", gather(x, shape, strides, DType::f32, begin * strides[axis]), {x},
                [=, whole = x.shape()](const Tensor& grad) {
                  Tensor x_grad = Tensor::zeros(whole, grad.device());
                  paste(grad, x_grad, axis, begin);
                  return Gradients{x_grad};
                });
}

Tensor concatenate(const std::vector<Tensor>& parts, int axis) {
  if (parts.empty()) throw Error("concatenate: there are no tensors");
  axis = parts[0].axis_index(axis);
  Shape shape = parts[0].shape();
  std::vector<Tensor> inputs;
  std::vector<DType> types;
  std::vector<int64_t> bounds{0};
  for (const Tensor& part : parts) {
    require_same_device("concatenate", parts[0], part);
    if (part.rank() == parts[0].rank()) shape[axis] = part.size(axis);
    if (part.shape() != shape) {
      throw Error(fmt::format("concatenate: {} and {} differ in more than axis {}", to_string(parts[0].shape()),
                              to_string(part.shape()), axis));
    }
    inputs.push_back(readable(part));
    types.push_back(inputs.back().dtype());
    bounds.push_back(bounds.back() + part.size(axis));
  }
  shape[axis] = bounds.back();
  Tensor y =
      Tensor::empty(shape, parts[0].device(), std::accumulate(types.begin(), types.end(), types[0], common_type));
  for (size_t i = 0; i < inputs.size(); ++i) paste(inputs[i], y, axis, bounds[i]);
  return record("concatenate", {.axes = {axis}}, y, inputs, [=](const Tensor& grad) {
    Gradients grads;
    const Strides strides = dense_strides(shape);
    Shape part = shape;
    for (size_t i = 0; i < types.size(); ++i) {
      part[axis] = bounds[i + 1] - bounds[i];
      grads.push_back(gather(grad, part, strides, types[i], bounds[i] * strides[axis]));
    }
    return grads;
  });
}

Tensor broadcast_to(const Tensor& input, const Shape& shape) {
  const Tensor x = as_f32(input);
  if (broadcast_shape("broadcast_to", x.shape(), shape) != shape) {
    throw Error(fmt::format("broadcast_to: {} cannot become {}", to_string(x.shape()), to_string(shape)));
  }
  return record("broadcast_to", gather(x, shape, broadcast_strides(x.shape(), shape), DType::f32), {x},
                [before = x.shape()](const Tensor& grad) { return Gradients{sum_to(grad, before)}; });
}

}  // namespace effnet
