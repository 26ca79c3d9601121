// C = A B, so dA = dC B^T and dB = A^T dC. An operand that is stored transposed gets the transposed gradient.
#include <fmt/core.h>

#include "effnet/kernels/platform/error.h"
#include "effnet/layers/ops/ops.h"
#include "effnet/layers/ops/strides.h"
#include "effnet/tensor/trace.h"

namespace effnet {

Tensor matmul(const Tensor& left, const Tensor& right, Transposed transposed) {
  const Tensor a = as_f32(left), b = as_f32(right);
  require_same_device("matmul", a, b);
  const auto mismatch = [&] {
    return Error(fmt::format("matmul: {}{} cannot be multiplied by {}{}", to_string(a.shape()),
                             transposed.a ? " transposed" : "", to_string(b.shape()),
                             transposed.b ? " transposed" : ""));
  };
  if (a.rank() < 2 || b.rank() < 2) throw mismatch();
  const int64_t m = a.size(transposed.a ? -1 : -2), k = a.size(transposed.a ? -2 : -1),
                n = b.size(transposed.b ? -2 : -1);
  if (b.size(transposed.b ? -1 : -2) != k) throw mismatch();
  const Shape batch(a.shape().begin(), a.shape().end() - 2);
  Shape shape = batch;
  shape.insert(shape.end(), {m, n});

  // One matrix for a whole batch: the batch's rows make one tall matrix.
  if (a.rank() > 2 && b.rank() == 2 && !transposed.a) return reshape(matmul(reshape(a, {-1, k}), b, transposed), shape);
  if (Shape(b.shape().begin(), b.shape().end() - 2) != batch) throw mismatch();

  Tensor c = Tensor::empty(shape, a.device());
  a.device().kernels().matmul({checked_int(element_count(batch)), checked_int(m), checked_int(n), checked_int(k),
                               transposed.a, transposed.b, a.data(), b.data(), c.mutable_data()});
  return record(
      "matmul", {.transpose_a = transposed.a, .transpose_b = transposed.b}, c, {a, b}, [=](const Tensor& grad) {
        Gradients grads(2);
        if (a.requires_grad()) {
          grads[0] = transposed.a ? matmul(b, grad, {transposed.b, true}) : matmul(grad, b, {false, !transposed.b});
        }
        if (b.requires_grad()) {
          grads[1] = transposed.b ? matmul(grad, a, {true, transposed.a}) : matmul(a, grad, {!transposed.a, false});
        }
        return grads;
      });
}

}  // namespace effnet
