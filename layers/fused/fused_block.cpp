#include "effnet/layers/fused/fused_block.h"

#include "effnet/layers/ops/strides.h"

namespace effnet {
namespace {

// The norm as the pass that writes its tensor needs it, and as the pass that reads it does. Forward, the writer settles
// the norm. Backward the roles change: the reader now writes the gradient, and settles that.
kernels::Norm for_writer(NormUse& norm, Direction direction) {
  return direction == Direction::forward ? norm.forward() : norm.settled();
}
kernels::Norm for_reader(NormUse& norm, Direction direction) {
  return direction == Direction::forward ? norm.settled() : norm.backward();
}

}  // namespace

Shape output_shape(const kernels::BlockShape& shape) {
  return {shape.depthwise.batch, shape.depthwise.out_height, shape.depthwise.out_width, shape.out_channels};
}

kernels::PointwiseShape pointwise_shape(const Tensor& x, const Conv2d& conv) {
  const kernels::Window window = conv.window(x.shape());
  return {window.batch, window.input().pixels, window.channels, window.out_channels};
}

FusedExpand::FusedExpand(kernels::FusedKernels& kernels, Tensor x, const Conv2d& conv, const BatchNorm& norm)
    : kernels_(kernels),
      x_(std::move(x)),
      weight_(conv.weight()),
      output_{Tensor::empty(output_shape(conv.window(x_.shape())), x_.device(), x_.dtype()), norm.begin_use()} {}

kernels::ExpandPass FusedExpand::pass(Direction direction) {
  const kernels::Extent in = extent_of(x_);
  return {.shape = {in.samples, in.pixels, in.channels, extent_of(output_.e).channels},
          .x = x_.view(),
          .weight = fused_weight(weight_, direction),
          .e = output_.e.mutable_view(),
          .e_norm = for_writer(output_.norm, direction)};
}

RawOutput FusedExpand::forward() {
  kernels_.expand_forward(pass(Direction::forward));
  return output_;
}

Tensor FusedExpand::backward(Tensor g1, const Tensor& skipped) {
  Tensor x_grad = x_.requires_grad() ? Tensor::empty(x_.shape(), x_.device(), x_.dtype()) : Tensor();
  kernels::ExpandPass expand = pass(Direction::backward);
  expand.g1 = expand.spent_g1 = g1.mutable_view();
  if (skipped) expand.skipped = skipped.view();
  if (x_grad) expand.x_grad = x_grad.mutable_view();
  kernels_.expand_backward(expand);
  return x_grad;
}

FusedBlock::FusedBlock(kernels::FusedKernels& kernels, const MBConv& block, const kernels::BlockShape& shape)
    : kernels_(kernels),
      shape_(shape),
      depthwise_weight_(block.depthwise_->weight()),
      project_weight_(block.project_->weight()),
      excite_(block.squeeze_excite_->weights()),
      d_norm_(block.depthwise_norm_->begin_use()),
      o_norm_(block.project_norm_->begin_use()),
      keep_(block.drop_path_->draw_mask({shape.depthwise.batch}, project_weight_.device())) {}

Tensor FusedBlock::activation(Shape shape) const {
  return Tensor::empty(std::move(shape), project_weight_.device(), kernels_.activation_type());
}

Tensor FusedBlock::per_sample(int count) const {
  return Tensor::empty({shape_.depthwise.batch, count}, project_weight_.device());
}

kernels::DepthwisePass FusedBlock::depthwise_pass(Direction direction) {
  return {.window = shape_.depthwise,
          .e = input_.e.view(),
          .e_norm = for_reader(input_.norm, direction),
          .weight = fused_weight(depthwise_weight_, direction),
          .d = d_.mutable_view(),
          .d_norm = for_writer(d_norm_, direction)};
}

kernels::ProjectPass FusedBlock::project_pass(Direction direction) {
  const kernels::Extent wide = shape_.depthwise.output();
  return {.shape = {wide.samples, wide.pixels, shape_.out_channels, wide.channels},
          .d = d_.view(),
          .d_norm = for_reader(d_norm_, direction),
          .excite = {.squeezed = shape_.squeezed,
                     .reduce = fused_weight(excite_.reduce, direction),
                     .reduce_bias = fused_weight(excite_.reduce_bias, direction),
                     .restore = fused_weight(excite_.restore, direction),
                     .restore_bias = fused_weight(excite_.restore_bias, direction),
                     .pooled = pooled_.mutable_data(),
                     .hidden = hidden_.mutable_data(),
                     .gate = gate_.mutable_data()},
          .weight = fused_weight(project_weight_, direction),
          .o = o_.mutable_view(),
          .o_norm = for_writer(o_norm_, direction)};
}

kernels::OutputPass FusedBlock::output_pass(Direction direction) {
  return {.extent = shape_.output(),
          .o = o_.view(),
          .o_norm = for_reader(o_norm_, direction),
          .keep = keep_ ? keep_.data() : nullptr};
}

Tensor FusedBlock::forward(RawOutput input, const Tensor& skip) {
  input_ = std::move(input);
  d_ = activation(output_shape(shape_.depthwise));
  kernels_.depthwise_forward(depthwise_pass(Direction::forward));

  pooled_ = per_sample(shape_.depthwise.channels);
  hidden_ = per_sample(shape_.squeezed);
  gate_ = per_sample(shape_.depthwise.channels);
  o_ = activation(output_shape(shape_));
  const kernels::ProjectPass project = project_pass(Direction::forward);
  kernels_.squeeze_forward(project);
  kernels_.project_forward(project);

  Tensor y = activation(o_.shape());
  kernels::OutputPass output = output_pass(Direction::forward);
  if (skip) output.x = skip.view();
  output.y = y.mutable_view();
  kernels_.output_forward(output);
  return y;
}

Tensor FusedBlock::backward(const Tensor& y_grad) {
  Tensor o_grad = activation(o_.shape());
  kernels::OutputPass output = output_pass(Direction::backward);
  output.y_grad = y_grad.view();
  output.o_grad = o_grad.mutable_view();
  kernels_.output_backward(output);

  Tensor g = activation(d_.shape()), spread = per_sample(shape_.depthwise.channels);
  kernels::ProjectPass project = project_pass(Direction::backward);
  project.o_grad = o_grad.view();
  project.g = g.mutable_view();
  project.spread = spread.mutable_data();
  kernels_.project_backward(project);
  o_ = o_grad = {};

  Tensor g1 = activation(input_.e.shape());
  kernels::DepthwisePass depthwise = depthwise_pass(Direction::backward);
  depthwise.g = g.view();
  depthwise.gate = gate_.data();
  depthwise.spread = spread.data();
  depthwise.g1 = g1.mutable_view();
  kernels_.depthwise_backward(depthwise);
  d_ = {};
  return g1;
}

}  // namespace effnet
