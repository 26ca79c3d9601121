#include <fmt/core.h>

#include <utility>

#include "effnet/kernels/platform/error.h"
#include "effnet/layers/ops/ops.h"
#include "effnet/layers/ops/strides.h"
#include "effnet/tensor/trace.h"

namespace effnet {
namespace {

using kernels::Reduction;

struct ReducedShapes {
  Shape kept;             // with size 1 on the reduced axes
  Shape result;           // as the caller wants it
  std::vector<int> axes;  // the reduced ones
};

ReducedShapes reduced_shapes(const Tensor& x, const Axes& over) {
  std::vector<bool> reduced(x.rank(), over.axes.empty());
  for (const int axis : over.axes) reduced[x.axis_index(axis)] = true;
  ReducedShapes shapes;
  for (int axis = 0; axis < x.rank(); ++axis) {
    shapes.kept.push_back(reduced[axis] ? 1 : x.size(axis));
    if (reduced[axis]) shapes.axes.push_back(axis);
    if (over.keep || !reduced[axis]) shapes.result.push_back(shapes.kept.back());
  }
  return shapes;
}

// One kernel for each run of neighbouring axes that `kept` shrinks to 1. The result is in fp32.
Tensor reduce_to(Reduction op, Tensor x, const Shape& kept) {
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (kept[axis] == x.size(axis)) continue;
    Shape shape = x.shape();
    const int64_t outer = element_count(Shape(shape.begin(), shape.begin() + axis));
    int64_t length = 1;
    for (; axis < x.rank() && kept[axis] == 1; ++axis) length *= std::exchange(shape[axis], 1);
    Tensor y = Tensor::empty(shape, x.device());
    x.device().kernels().reduce({op, outer, length, y.size() / outer, x.view(), y.mutable_data()});
    x = y;
  }
  return as_f32(x.detach());
}

Tensor total(const char* name, const Tensor& input, const Axes& over, bool average) {
  const Tensor x = readable(input);
  const ReducedShapes shapes = reduced_shapes(x, over);
  Tensor y = reduce_to(Reduction::sum, x, shapes.kept).alias(shapes.result);
  const float share = average ? static_cast<float>(static_cast<double>(y.size()) / static_cast<double>(x.size())) : 1;
  // A share below 1 means that something was reduced, so y is not x.
  if (share != 1) y.device().kernels().affine(y.data(), y.mutable_data(), y.size(), share, 0);
  return record(name, {.axes = shapes.axes}, y, {x}, [=, before = x.shape(), type = x.dtype()](const Tensor& grad) {
    return Gradients{gather(share != 1 ? grad * share : grad, before, broadcast_strides(shapes.kept, before), type)};
  });
}

}  // namespace

Tensor sum(const Tensor& x, const Axes& over) { return total("sum", x, over, /*average=*/false); }
Tensor mean(const Tensor& x, const Axes& over) { return total("mean", x, over, /*average=*/true); }

Tensor max(const Tensor& input, const Axes& over) {
  const Tensor x = readable(input);
  const ReducedShapes shapes = reduced_shapes(x, over);
  const Tensor largest = reduce_to(Reduction::max, x, shapes.kept);
  return record("max", {.axes = shapes.axes}, largest.alias(shapes.result), {x}, [=](const Tensor& grad) {
    const Tensor winners = binary_value("max", kernels::Binary::equal, x, largest, x.dtype());
    const Tensor share = grad.alias(shapes.kept) / sum_to(winners, shapes.kept);
    return Gradients{binary_value("max", kernels::Binary::multiply, winners, share, x.dtype())};
  });
}

Tensor sum_to(const Tensor& x, const Shape& shape) {
  if (x.shape() == shape) return x;
  if (broadcast_shape("sum_to", x.shape(), shape) != x.shape()) {
    throw Error(fmt::format("sum_to: {} cannot become {}", to_string(x.shape()), to_string(shape)));
  }
  const Strides strides = broadcast_strides(shape, x.shape());
  Axes over;
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (strides[axis] == 0) over.axes.push_back(axis);
  }
  return reshape(sum(x, over), shape);
}

Tensor softmax(const Tensor& input) {
  const Tensor x = as_f32(input);
  Tensor y = Tensor::empty(x.shape(), x.device());
  x.device().kernels().softmax(x.data(), y.mutable_data(), x.size() / x.size(-1), checked_int(x.size(-1)));
  return record("softmax", y, {x}, [y](const Tensor& grad) {
    return Gradients{y * (grad - sum(grad * y, {.axes = {-1}, .keep = true}))};
  });
}

}  // namespace effnet
