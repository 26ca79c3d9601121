#include "effnet/layers/fused/fused_block.h"

#include "effnet/layers/ops/strides.h"

namespace effnet {

Shape output_shape(const kernels::BlockShape& shape) {
  return {shape.depthwise.batch, shape.depthwise.out_height, shape.depthwise.out_width, shape.out_channels};
}

kernels::PointwiseShape pointwise_shape(const Tensor& x, const Conv2d& conv) {
  const kernels::Window window = conv.window(x.shape());
  return {window.batch, window.input().pixels, window.channels, window.out_channels};
}

FusedExpand::FusedExpand(kernels::FusedKernels& kernels, Tensor x, const Conv2d& conv, const BatchNorm& norm)
    : kernels_(kernels),
      shape_(pointwise_shape(x, conv)),
      x_(std::move(x)),
      weight_(conv.weight()),
      output_{Tensor::empty(output_shape(conv.window(x_.shape())), x_.device(), x_.dtype()), norm.begin_use()} {}

RawOutput FusedExpand::forward() {
  kernels_.expand_forward({.shape = shape_,
                           .x = x_.view(),
                           .weight = fused_weight(weight_, Direction::forward),
                           .e = output_.e.mutable_view(),
                           .e_norm = output_.norm.forward()});
  return output_;
}

Tensor FusedExpand::backward(Tensor normed_e_grad, const Tensor& skipped) {
  Tensor x_grad = x_.requires_grad() ? Tensor::empty(x_.shape(), x_.device(), x_.dtype()) : Tensor();
  kernels_.expand_backward({.shape = shape_,
                            .x = x_.view(),
                            .weight = fused_weight(weight_, Direction::backward),
                            .e = output_.e.view(),
                            .e_norm = output_.norm.settled(),
                            .normed_e_grad = normed_e_grad.view(),
                            .skipped = skipped ? skipped.view() : kernels::ConstView(),
                            .x_grad = x_grad ? x_grad.mutable_view() : kernels::View(),
                            .room_for_e_grad = normed_e_grad.mutable_view()});
  return x_grad;
}

FusedBlock::FusedBlock(kernels::FusedKernels& kernels, const MBConv& block, const kernels::BlockShape& shape)
    : kernels_(kernels),
      shape_(shape),
      depthwise_weight_(block.depthwise_->weight()),
      project_weight_(block.project_->weight()),
      excite_(block.squeeze_excite_ ? block.squeeze_excite_->weights() : SqueezeExcite::Weights{}),
      d_norm_(block.depthwise_norm_->begin_use()),
      o_norm_(block.project_norm_->begin_use()),
      keep_(block.drop_path_->draw_mask({shape.depthwise.batch}, project_weight_.device())) {}

Tensor FusedBlock::activation(Shape shape) const {
  return Tensor::empty(std::move(shape), project_weight_.device(), kernels_.activation_type());
}

Tensor FusedBlock::per_sample(int count) const {
  return Tensor::empty({shape_.depthwise.batch, count}, project_weight_.device());
}

kernels::PointwiseShape FusedBlock::project_shape() const {
  const kernels::Extent wide = shape_.depthwise.output();
  return {wide.samples, wide.pixels, shape_.out_channels, wide.channels};
}

kernels::Excite FusedBlock::excite(Direction direction) {
  if (!excites()) return {};
  return {.squeezed = shape_.squeezed,
          .reduce = fused_weight(excite_.reduce, direction),
          .reduce_bias = fused_weight(excite_.reduce_bias, direction),
          .restore = fused_weight(excite_.restore, direction),
          .restore_bias = fused_weight(excite_.restore_bias, direction),
          .pooled = pooled_.mutable_data(),
          .hidden = hidden_.mutable_data(),
          .gate = gate_.mutable_data()};
}

// The pass that writes a tensor settles its norm.
Tensor FusedBlock::forward(RawOutput input, const Tensor& skip) {
  input_ = std::move(input);
  d_ = activation(output_shape(shape_.depthwise));
  kernels_.depthwise_forward({.window = shape_.depthwise,
                              .e = input_.e.view(),
                              .e_norm = input_.norm.settled(),
                              .weight = fused_weight(depthwise_weight_, Direction::forward),
                              .d = d_.mutable_view(),
                              .d_norm = d_norm_.forward(),
                              .activation = shape_.activation});

  if (excites()) {
    pooled_ = per_sample(shape_.depthwise.channels);
    hidden_ = per_sample(shape_.squeezed);
    gate_ = per_sample(shape_.depthwise.channels);
  }
  o_ = activation(output_shape(shape_));
  const kernels::ProjectForward project{.shape = project_shape(),
                                        .d = d_.view(),
                                        .d_norm = d_norm_.settled(),
                                        .excite = excite(Direction::forward),
                                        .weight = fused_weight(project_weight_, Direction::forward),
                                        .o = o_.mutable_view(),
                                        .o_norm = o_norm_.forward(),
                                        .activation = shape_.activation};
  if (excites()) kernels_.squeeze_forward(project);
  kernels_.project_forward(project);

  Tensor y = activation(o_.shape());
  kernels_.output_forward({.extent = shape_.output(),
                           .o = o_.view(),
                           .o_norm = o_norm_.settled(),
                           .keep = keep_ ? keep_.data() : nullptr,
                           .x = skip ? skip.view() : kernels::ConstView(),
                           .y = y.mutable_view()});
  return y;
}

// Now the roles change: the pass that read a tensor writes the gradient of its normalised value, and settles that.
Tensor FusedBlock::backward(const Tensor& y_grad) {
  Tensor o_grad = activation(o_.shape());
  kernels_.output_backward({.extent = shape_.output(),
                            .o = o_.view(),
                            .o_norm = o_norm_.backward(),
                            .keep = keep_ ? keep_.data() : nullptr,
                            .y_grad = y_grad.view(),
                            .o_grad = o_grad.mutable_view()});

  Tensor g = activation(d_.shape()), squeeze_grad = excites() ? per_sample(shape_.depthwise.channels) : Tensor();
  kernels_.project_backward({.shape = project_shape(),
                             .d = d_.view(),
                             .d_norm = d_norm_.backward(),
                             .excite = excite(Direction::backward),
                             .weight = fused_weight(project_weight_, Direction::backward),
                             .o_grad = o_grad.view(),
                             .g = g.mutable_view(),
                             .squeeze_grad = excites() ? squeeze_grad.mutable_data() : nullptr,
                             .activation = shape_.activation});
  o_ = o_grad = {};

  Tensor normed_e_grad = activation(input_.e.shape());
  kernels_.depthwise_backward({.window = shape_.depthwise,
                               .e = input_.e.view(),
                               .e_norm = input_.norm.backward(),
                               .weight = fused_weight(depthwise_weight_, Direction::backward),
                               .d = d_.view(),
                               .d_norm = d_norm_.settled(),
                               .g = g.view(),
                               .gate = excites() ? gate_.data() : nullptr,
                               .squeeze_grad = excites() ? squeeze_grad.data() : nullptr,
                               .normed_e_grad = normed_e_grad.mutable_view(),
                               .activation = shape_.activation});
  d_ = {};
  return normed_e_grad;
}

}  // namespace effnet
