#include "effnet/layers/ops/pool.h"

#include "effnet/kernels/plain.h"
#include "effnet/layers/ops/strides.h"
#include "effnet/tensor/trace.h"

namespace effnet {
namespace {

Tensor pool(const char* name, kernels::PoolKind kind, const Tensor& x, const Sliding& sliding) {
  const kernels::Pool args{kind, make_window(name, x.shape(), sliding)};
  Tensor y = Tensor::empty(output_shape(args.window), x.device(), x.dtype());
  x.device().kernels().pool(args, x.view(), y.mutable_view());
  return record(name, {args.window, kind == kernels::PoolKind::average_with_padding}, y, {x}, [=](const Tensor& grad) {
    Tensor x_grad = Tensor::empty(x.shape(), x.device(), x.dtype());
    x.device().kernels().pool_backward(args, x.view(), grad.view(), x_grad.mutable_view());
    return Gradients{x_grad};
  });
}

}  // namespace

Tensor max_pool(const Tensor& x, const Sliding& sliding) {
  return pool("max_pool", kernels::PoolKind::max, readable(x), sliding);
}

Tensor average_pool(const Tensor& x, const Sliding& sliding, bool count_padding) {
  const auto kind = count_padding ? kernels::PoolKind::average_with_padding : kernels::PoolKind::average;
  return pool("average_pool", kind, readable(x), sliding);
}

}  // namespace effnet
