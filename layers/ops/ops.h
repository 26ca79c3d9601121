// The general ops: arithmetic with broadcasting, changes of shape, reductions and matrix products. All have gradients.
// They compute in fp32; the 16-bit output of a fused layer on a GPU is widened first. Only reshape(), concatenate() and
// the windows of pool.h leave it in 16 bits.
#pragma once

#include <vector>

#include "effnet/kernels/formulas/activation.h"
#include "effnet/tensor/autograd.h"
#include "effnet/tensor/tensor.h"

namespace effnet {

// ---- elementwise.cpp ----

// To a floating-point type. Returns x itself if it has that type.
Tensor cast(const Tensor& x, DType type);
inline Tensor as_f32(const Tensor& x) { return cast(x, DType::f32); }

// Shapes are matched from their last axes, and an axis of size 1, or a missing one, is repeated: as in NumPy.
Tensor operator+(const Tensor& a, const Tensor& b);
Tensor operator-(const Tensor& a, const Tensor& b);
Tensor operator*(const Tensor& a, const Tensor& b);
Tensor operator/(const Tensor& a, const Tensor& b);
Tensor maximum(const Tensor& a, const Tensor& b);
Tensor equal(const Tensor& a, const Tensor& b);  // 1 or 0, without a gradient

// scale input + shift
Tensor affine(const Tensor& input, float scale, float shift);
inline Tensor operator-(const Tensor& x) { return affine(x, -1, 0); }
inline Tensor operator+(const Tensor& x, float number) { return affine(x, 1, number); }
inline Tensor operator+(float number, const Tensor& x) { return affine(x, 1, number); }
inline Tensor operator-(const Tensor& x, float number) { return affine(x, 1, -number); }
inline Tensor operator-(float number, const Tensor& x) { return affine(x, -1, number); }
inline Tensor operator*(const Tensor& x, float number) { return affine(x, number, 0); }
inline Tensor operator*(float number, const Tensor& x) { return affine(x, number, 0); }
inline Tensor operator/(const Tensor& x, float number) { return affine(x, 1 / number, 0); }
inline Tensor operator/(float number, const Tensor& x) { return Tensor::full({}, number, x.device()) / x; }

Tensor relu(const Tensor& x);
Tensor relu6(const Tensor& x);  // relu(x), but at most 6
Tensor silu(const Tensor& x);   // x sigmoid(x), also called swish
Tensor sigmoid(const Tensor& x);
Tensor tanh(const Tensor& x);
Tensor exp(const Tensor& x);
Tensor log(const Tensor& x);
Tensor sqrt(const Tensor& x);
Tensor abs(const Tensor& x);

// For layers that can be given any Activation.
Tensor activate(Activation activation, const Tensor& x);
std::string to_string(Activation activation);  // "SiLU"

// ---- reshape.cpp ----

// Shares the values. One size may be -1, for whatever is left.
Tensor reshape(const Tensor& x, Shape shape);
// To [batch][the rest].
inline Tensor flatten(const Tensor& x) { return reshape(x, {x.size(0), -1}); }
// Axis i of the result is axis axes[i] of the input.
Tensor permute(const Tensor& input, const std::vector<int>& axes);
// Positions begin to end - 1 along an axis.
Tensor slice(const Tensor& input, int axis, int64_t begin, int64_t end);
Tensor concatenate(const std::vector<Tensor>& parts, int axis);
Tensor broadcast_to(const Tensor& input, const Shape& shape);

// ---- reduce.cpp ----

struct Axes {
  std::vector<int> axes;  // empty for all
  bool keep = false;      // leave them in the shape, with size 1
};

// sum(x), sum(x, {{1, 2}}), sum(x, {.axes = {-1}, .keep = true})
Tensor sum(const Tensor& x, const Axes& over = {});
Tensor mean(const Tensor& x, const Axes& over = {});
Tensor max(const Tensor& input, const Axes& over = {});  // ties share the gradient
// Undoes broadcasting: sums x over the axes along which `shape` would be repeated.
Tensor sum_to(const Tensor& x, const Shape& shape);
// Over the last axis.
Tensor softmax(const Tensor& input);

// ---- matmul.cpp ----

struct Transposed {
  bool a = false, b = false;  // the left and the right operand
};

// The product over the last two axes. Those before them are a batch: equal in both, or the right has none.
Tensor matmul(const Tensor& left, const Tensor& right, Transposed transposed = {});

}  // namespace effnet
