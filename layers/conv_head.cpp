#include "effnet/layers/conv_head.h"

#include "effnet/layers/fused/fused_block.h"
#include "effnet/layers/ops/pool.h"
#include "effnet/layers/ops/strides.h"

namespace effnet {

ConvHead::ConvHead(const Options& options)
    : ConvNorm({.in = options.in,
                .out = options.out,
                .epsilon = options.epsilon,
                .activation = options.activation,
                .conv_name = "conv_head",
                .norm_name = "bn2"}) {}

Tensor ConvHead::forward(const Tensor& x) {
  const Section section("conv_head");
  return ConvNorm::forward(x);
}

Tensor ConvHead::pooled(const Tensor& x) {
  const Section section("conv_head");
  const Turn turn = x.device().take_turn();
  require_same_device("ConvHead", x, conv_->weight());
  const kernels::PointwiseShape shape = pointwise_shape(x, *conv_);
  if (auto* folded = folded_kernels(*this, x); folded != nullptr && folded->accepts_head(shape)) {
    kernels::FoldedHead& head = folded_head_.get(
        *this, [&] { return folded->pack_head(shape, norm_->fold_into(conv_->weight(), 0).view(), activation_); });
    Tensor pooled = Tensor::empty({shape.samples, shape.wide}, x.device());
    head.run(shape, cast(x, folded->activation_type()).view(), pooled.mutable_data());
    return pooled;
  }
  if (auto* fused = fused_kernels(x.device()); fused != nullptr && fused->accepts_head(shape))
    return pooled_fused(*fused, x);
  return global_average_pool((*this)(x));
}

Tensor ConvHead::pooled_fused(kernels::FusedKernels& kernels, const Tensor& input) {
  const Tensor x = cast(input, kernels.activation_type());
  const auto expand = std::make_shared<FusedExpand>(kernels, x, *conv_, *norm_);
  RawOutput raw = expand->forward();
  const kernels::Extent extent = extent_of(raw.e);
  Tensor pooled = Tensor::empty({extent.samples, extent.channels}, x.device());
  kernels.head_pool_forward({.extent = extent,
                             .e = raw.e.view(),
                             .e_norm = raw.norm.settled(),
                             .pooled = pooled.mutable_data(),
                             .activation = activation_});

  return record("ConvHead", pooled, node_inputs(x, {this}),
                [=, &kernels, activation = activation_](const Tensor& grad) mutable {
                  Tensor normed_e_grad = Tensor::empty(raw.e.shape(), x.device(), x.dtype());
                  kernels.head_pool_backward({.extent = extent,
                                              .e = raw.e.view(),
                                              .e_norm = raw.norm.backward(),
                                              .pooled_grad = grad.data(),
                                              .normed_e_grad = normed_e_grad.mutable_view(),
                                              .activation = activation});
                  return Gradients{expand->backward(normed_e_grad, {})};
                });
}

}  // namespace effnet
