#include "effnet/layers/stem.h"

#include "effnet/layers/fused/fused_block.h"
#include "effnet/layers/ops/strides.h"

namespace effnet {

Stem::Stem(const Options& options)
    : activation_(options.activation),
      conv_(add("conv_stem",
                Conv2d({.in = 3, .out = options.out, .kernel = 3, .stride = 2, .padding = options.padding}))),
      norm_(add("bn1", BatchNorm({.channels = options.out, .epsilon = options.epsilon}))) {}

Tensor Stem::forward(const Tensor& images) {
  const Section section("stem");
  const Turn turn = images.device().take_turn();
  require_same_device("Stem", images, conv_->weight());
  const kernels::Window window = conv_->window(images.shape());
  kernels::FoldedKernels* kernels = folded_kernels(*this, images);
  if (kernels == nullptr || !kernels->accepts_stem(window)) return activate(activation_, norm_(conv_(images)));

  kernels::FoldedStem& stem = folded_.get(
      *this, [&] { return kernels->pack_stem(window, norm_->fold_into(conv_->weight(), 0).view(), activation_); });
  Tensor y = Tensor::empty(output_shape(window), images.device(), kernels->activation_type());
  stem.run(window, as_f32(images).data(), y.mutable_view());
  return y;
}

Tensor Stem::forward_through(MBConv& block, const Tensor& input) {
  const Turn turn = input.device().take_turn();
  require_same_device("Stem", input, conv_->weight());
  const kernels::Window window = conv_->window(input.shape());
  const kernels::BlockShape shape = block.shape_for(output_shape(window));
  kernels::FusedKernels* kernels = fused_kernels(input.device());
  const bool fits =
      joins(block) && kernels != nullptr && kernels->accepts_stem(window) && kernels->accepts_block(shape);
  if (!fits || needs_grad({input}) || folded_kernels(*this, input) != nullptr) return block((*this)(input));

  const Section section("stem and block");
  const Tensor images = as_f32(input), weight = conv_->weight();
  RawOutput raw{Tensor::empty(output_shape(window), images.device(), kernels->stem_type()), norm_->begin_use()};
  kernels->stem_forward(
      {window, images.data(), fused_weight(weight, Direction::forward), raw.e.mutable_view(), raw.norm.forward()});
  const auto rest = std::make_shared<FusedBlock>(*kernels, block, shape);

  return record("Stem and MBConv", rest->forward(raw, {}), node_inputs(images, {this, &block}),
                [=](const Tensor& grad) mutable {
                  const Tensor normed_e_grad = rest->backward(grad);
                  if (weight.requires_grad()) {
                    kernels->stem_backward({window, images.data(), fused_weight(weight, Direction::backward),
                                            raw.e.view(), raw.norm.settled(), normed_e_grad.view()});
                  }
                  return Gradients{};
                });
}

}  // namespace effnet
