#include "effnet/layers/stem.h"

#include "effnet/layers/fused/fused_block.h"
#include "effnet/layers/ops/strides.h"

namespace effnet {
namespace {

// The stem's part of a fused node, as FusedExpand is a block's: images to E.
class FusedStem {
 public:
  FusedStem(kernels::FusedKernels& kernels, Tensor images, const Conv2d& conv, const BatchNorm& norm)
      : kernels_(kernels),
        window_(conv.window(images.shape())),
        images_(std::move(images)),
        weight_(conv.weight()),
        output_{Tensor::empty(output_shape(window_), images_.device(), kernels.stem_type()), norm.begin_use()} {}

  RawOutput forward() {
    kernels_.stem_forward({window_, images_.data(), fused_weight(weight_, Direction::forward), output_.e.mutable_view(),
                           output_.norm.forward()});
    return output_;
  }

  void backward(const Tensor& normed_e_grad) {
    if (!weight_.requires_grad()) return;
    kernels_.stem_backward({window_, images_.data(), fused_weight(weight_, Direction::backward), output_.e.view(),
                            output_.norm.settled(), normed_e_grad.view()});
  }

 private:
  kernels::FusedKernels& kernels_;
  kernels::Window window_;
  Tensor images_, weight_;
  RawOutput output_;
};

}  // namespace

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
  if (auto* folded = folded_kernels(*this, images); folded != nullptr && folded->accepts_stem(window)) {
    kernels::FoldedStem& stem = folded_.get(
        *this, [&] { return folded->pack_stem(window, norm_->fold_into(conv_->weight(), 0).view(), activation_); });
    Tensor y = Tensor::empty(output_shape(window), images.device(), folded->activation_type());
    stem.run(window, as_f32(images).data(), y.mutable_view());
    return y;
  }
  // BatchNorm knows what to say about one value a channel.
  if (auto* fused = fused_kernels(images.device());
      fused != nullptr && fused->accepts_stem(window) && !needs_grad({images}) && window.output().rows() > 1) {
    return forward_fused(*fused, as_f32(images));
  }
  return activate(activation_, norm_(conv_(images)));
}

// With no block to apply the norm and the activation while it loads E, a pass of their own does that.
Tensor Stem::forward_fused(kernels::FusedKernels& kernels, const Tensor& images) {
  const Device device = images.device();
  const auto stem = std::make_shared<FusedStem>(kernels, images, *conv_, *norm_);
  RawOutput raw = stem->forward();
  Tensor y = Tensor::empty(raw.e.shape(), device, kernels.activation_type());
  device.kernels().norm_activate({.extent = extent_of(y),
                                  .norm = raw.norm.settled(),
                                  .activation = activation_,
                                  .x = raw.e.view(),
                                  .y = y.mutable_view(),
                                  .is_settled = true});

  return record("Stem", y, node_inputs(images, {this}), [=, activation = activation_](const Tensor& grad) mutable {
    Tensor normed_e_grad = Tensor::empty(grad.shape(), device, grad.dtype());
    // A skip that was added to z(E) would get this very gradient.
    device.kernels().norm_activate_backward({.extent = extent_of(grad),
                                             .norm = raw.norm.backward(),
                                             .activation = activation,
                                             .x = raw.e.view(),
                                             .y_grad = grad.view(),
                                             .inner_skip_grad = normed_e_grad.mutable_view()});
    stem->backward(normed_e_grad);
    return Gradients{};
  });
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
  const Tensor images = as_f32(input);
  const auto stem = std::make_shared<FusedStem>(*kernels, images, *conv_, *norm_);
  const RawOutput raw = stem->forward();
  const auto rest = std::make_shared<FusedBlock>(*kernels, block, shape);
  return record("Stem and MBConv", rest->forward(raw, {}), node_inputs(images, {this, &block}),
                [=](const Tensor& grad) {
                  stem->backward(rest->backward(grad));
                  return Gradients{};
                });
}

}  // namespace effnet
