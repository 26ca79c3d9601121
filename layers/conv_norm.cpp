#include "effnet/layers/conv_norm.h"

#include <fmt/core.h>

#include "effnet/kernels/platform/error.h"
#include "effnet/layers/ops/strides.h"

namespace effnet {
namespace {

kernels::ConstView view_or_null(const Tensor& x) { return x ? x.view() : kernels::ConstView(); }

// A filter that mixes an image's colours barely responds to grey. The norm then magnifies what is left, and with it
// any rounding. So a unit with fewer input channels than this convolves in fp32, and rounds only its output.
constexpr int kFewestRoundedChannels = 8;

}  // namespace

ConvNorm::ConvNorm(const Options& options)
    : activation_(options.activation),
      conv_(add(options.conv_name, Conv2d({options.in, options.out, options.kernel, options.stride, options.padding,
                                           /*bias=*/options.fixed_scale.has_value()}))),
      scale_(options.fixed_scale.value_or(1)) {
  if (options.fixed_scale) return;
  norm_ = add(options.norm_name, BatchNorm({.channels = options.out, .epsilon = options.epsilon}));
  if (options.start_at_zero) Tensor(norm_->gamma()).zero();
}

Tensor ConvNorm::forward(const Tensor& x, const Skips& given) {
  const Turn turn = x.device().take_turn();
  require_same_device("ConvNorm", x, conv_->weight());
  const kernels::Window window = conv_->window(x.shape());
  const auto checked = [&](const Tensor& part, const char* name, const Shape& wanted) {
    if (!part) return part;
    require_same_device("ConvNorm", x, part);
    if (part.shape() == wanted) return readable(part);
    throw Error(fmt::format("ConvNorm: {} is {}, but the output is {}", name, to_string(part.shape()),
                            to_string(output_shape(window))));
  };
  const Skips skips{.inner = checked(given.inner, "the skip", output_shape(window)),
                    .outer = checked(given.outer, "the skip", output_shape(window)),
                    .keep = checked(given.keep ? as_f32(given.keep) : Tensor(), "keep", {window.batch, 1, 1, 1})};
  // BatchNorm knows what to say about one value a channel.
  const bool lacks_variance = norm_ && norm_->uses_batch() && window.output().rows() == 1;
  if (!x.device().fuses() || lacks_variance) return finish_unfused(conv_(x), skips);

  const kernels::FusedKernels* fused = fused_kernels(x.device());
  const kernels::FoldedKernels* folded =
      skips.keep || needs_grad({skips.inner, skips.outer}) ? nullptr : folded_kernels(*this, x);
  const DType type =
      folded != nullptr ? folded->activation_type() : (fused != nullptr ? fused->activation_type() : DType::f32);
  const Tensor input = cast(x, window.channels < kFewestRoundedChannels ? DType::f32 : type);
  if (folded != nullptr && input.dtype() == type) return forward_folded(window, input, skips);

  const auto arithmetic = x.device().forbids_rounding() ? kernels::Arithmetic::exact : kernels::Arithmetic::fast;
  return finish_fused(conv2d(input, conv_->weight(), window.stride, conv_->options().padding, arithmetic), skips, type);
}

Tensor ConvNorm::finish_unfused(const Tensor& raw, const Skips& skips) const {
  const Tensor z = norm_ ? norm_(raw) : scale_ * raw;
  Tensor y = activate(activation_, skips.inner ? z + skips.inner : z);
  if (skips.keep) y = y * skips.keep;
  return skips.outer ? skips.outer + y : y;
}

Tensor ConvNorm::finish_fused(const Tensor& raw, const Skips& skips, DType type) const {
  const Device device = raw.device();
  const Tensor& bias = conv_->bias();
  const Tensor shift = bias ? (scale_ * bias.detach()).set_requires_grad(bias.requires_grad()) : Tensor();
  NormUse use = norm_ ? norm_->begin_use() : NormUse(scale_, shift);
  Tensor y = Tensor::empty(raw.shape(), device, type);
  device.kernels().norm_activate({.extent = extent_of(raw),
                                  .norm = use.forward(),
                                  .activation = activation_,
                                  .x = raw.view(),
                                  .inner_skip = view_or_null(skips.inner),
                                  .outer_skip = view_or_null(skips.outer),
                                  .keep = skips.keep ? skips.keep.data() : nullptr,
                                  .y = y.mutable_view()});

  const auto backward = [=, activation = activation_, scale = scale_](const Tensor& grad) mutable {
    const auto room_for = [&](const Tensor& input, Tensor& input_grad) {
      if (!input || !input.requires_grad()) return kernels::View();
      input_grad = Tensor::empty(raw.shape(), device, input.dtype());
      return input_grad.mutable_view();
    };
    Gradients grads{{}, {}, skips.outer.requires_grad() ? cast(grad, skips.outer.dtype()) : Tensor()};
    device.kernels().norm_activate_backward({.extent = extent_of(raw),
                                             .norm = use.backward(),
                                             .activation = activation,
                                             .x = raw.view(),
                                             .inner_skip = view_or_null(skips.inner),
                                             .keep = skips.keep ? skips.keep.data() : nullptr,
                                             .y_grad = grad.view(),
                                             .x_grad = room_for(raw, grads[0]),
                                             .inner_skip_grad = room_for(skips.inner, grads[1])});
    if (shift.requires_grad()) grads.push_back(scale * shift.grad());
    return grads;
  };
  return record("norm_activate", y,
                {raw, skips.inner, skips.outer, norm_ ? norm_->beta() : bias, norm_ ? norm_->gamma() : Tensor()},
                backward);
}

WeightAndBias ConvNorm::folded_weights() const {
  if (norm_) return norm_->fold_into(conv_->weight(), 0);
  return {scale_ * conv_->weight(), scale_ * conv_->bias()};
}

Tensor ConvNorm::forward_folded(const kernels::Window& window, const Tensor& x, const Skips& skips) {
  kernels::FoldedConvolution& convolution = folded_.get(
      *this, [&] { return x.device().kernels().pack_convolution(window, folded_weights().view(), x.dtype()); });
  Tensor y = Tensor::empty(output_shape(window), x.device(), x.dtype());
  convolution.run(
      {window, activation_, x.view(), view_or_null(skips.inner), view_or_null(skips.outer), y.mutable_view()});
  return y;
}

}  // namespace effnet
