#include <array>

#include "effnet/kernels/platform/error.h"
#include "effnet/layers/ops/ops.h"
#include "effnet/layers/ops/strides.h"
#include "effnet/tensor/trace.h"

namespace effnet {
namespace {

using kernels::Binary;
using kernels::Unary;

Tensor unary(const char* name, Unary op, const Tensor& input) {
  const Tensor x = as_f32(input);
  Tensor y = Tensor::empty(x.shape(), x.device());
  x.device().kernels().unary(op, x.data(), y.mutable_data(), x.size());
  return record(name, y, {x}, [=](const Tensor& grad) {
    Tensor x_grad = Tensor::empty(x.shape(), x.device());
    x.device().kernels().unary_backward(op, x.data(), grad.data(), x_grad.mutable_data(), x.size());
    return Gradients{x_grad};
  });
}

// The gradient for one operand, at the result's shape.
using Partial = std::function<Tensor(const Tensor& grad)>;

// An operand that was repeated gets the sum of the gradients of its repeats.
Tensor binary(const char* name, Binary op, const Tensor& left, const Tensor& right, Partial of_a, Partial of_b) {
  const Tensor a = as_f32(left), b = as_f32(right);
  if (!a.requires_grad()) of_a = nullptr;
  if (!b.requires_grad()) of_b = nullptr;
  return record(
      name, binary_value(name, op, a, b), {a, b},
      [of_a, of_b, a_shape = a.shape(), b_shape = b.shape()](const Tensor& grad) {
        return Gradients{of_a ? sum_to(of_a(grad), a_shape) : Tensor(), of_b ? sum_to(of_b(grad), b_shape) : Tensor()};
      });
}

Tensor unchanged(const Tensor& grad) { return grad; }

}  // namespace

Tensor cast(const Tensor& x, DType type) {
  if (x.dtype() == type) return x;
  if (!is_floating(type)) throw Error("cast: " + to_string(type) + " is not a floating-point type");
  Tensor y = Tensor::empty(x.shape(), x.device(), type);
  x.device().kernels().convert(x.view(), y.mutable_view(), x.size());
  return record("cast", y, {x}, [from = x.dtype()](const Tensor& grad) { return Gradients{cast(grad, from)}; });
}

Tensor operator+(const Tensor& a, const Tensor& b) { return binary("add", Binary::add, a, b, unchanged, unchanged); }

Tensor operator-(const Tensor& a, const Tensor& b) {
  return binary("subtract", Binary::subtract, a, b, unchanged, [](const Tensor& grad) { return -grad; });
}

Tensor operator*(const Tensor& a, const Tensor& b) {
  return binary(
      "multiply", Binary::multiply, a, b, [b](const Tensor& grad) { return grad * b; },
      [a](const Tensor& grad) { return grad * a; });
}

Tensor operator/(const Tensor& a, const Tensor& b) {
  return binary(
      "divide", Binary::divide, a, b, [b](const Tensor& grad) { return grad / b; },
      [a, b](const Tensor& grad) { return -(grad / b) * (a / b); });
}

Tensor maximum(const Tensor& a, const Tensor& b) {
  // 1 where x is the larger, and a half on a tie.
  const auto share = [](const Tensor& x, const Tensor& other) -> Partial {
    return [=](const Tensor& grad) { return grad * (equal(maximum(x, other), x) - 0.5F * equal(x, other)); };
  };
  return binary("maximum", Binary::max, a, b, share(a, b), share(b, a));
}

Tensor equal(const Tensor& a, const Tensor& b) { return binary_value("equal", Binary::equal, as_f32(a), as_f32(b)); }

Tensor affine(const Tensor& input, float scale, float shift) {
  const Tensor x = as_f32(input);
  Tensor y = Tensor::empty(x.shape(), x.device());
  x.device().kernels().affine(x.data(), y.mutable_data(), x.size(), scale, shift);
  return record("affine", {.scale = scale, .shift = shift}, y, {x},
                [=](const Tensor& grad) { return Gradients{scale == 1 ? grad : grad * scale}; });
}

Tensor relu(const Tensor& x) { return unary("relu", Unary::relu, x); }
Tensor relu6(const Tensor& x) { return unary("relu6", Unary::relu6, x); }
Tensor silu(const Tensor& x) { return unary("silu", Unary::silu, x); }
Tensor sigmoid(const Tensor& x) { return unary("sigmoid", Unary::sigmoid, x); }
Tensor tanh(const Tensor& x) { return unary("tanh", Unary::tanh, x); }
Tensor exp(const Tensor& x) { return unary("exp", Unary::exp, x); }
Tensor log(const Tensor& x) { return unary("log", Unary::log, x); }
Tensor sqrt(const Tensor& x) { return unary("sqrt", Unary::sqrt, x); }
Tensor abs(const Tensor& x) { return unary("abs", Unary::abs, x); }

Tensor activate(Activation activation, const Tensor& x) {
  if (activation == Activation::none) return x;
  return std::array{silu, relu, relu6}.at(static_cast<size_t>(activation))(x);
}

std::string to_string(Activation activation) {
  return std::array{"SiLU", "ReLU", "ReLU6", "no activation"}.at(static_cast<size_t>(activation));
}

}  // namespace effnet
