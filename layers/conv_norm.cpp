#include "effnet/layers/conv_norm.h"

#include <fmt/core.h>

#include "effnet/kernels/platform/error.h"
#include "effnet/layers/ops/strides.h"

namespace effnet {
namespace {

kernels::ConstView view_or_null(const Tensor& x) { return x ? x.view() : kernels::ConstView(); }

}  // namespace

ConvNorm::ConvNorm(const Options& options)
    : activation_(options.activation),
      conv_(add(options.conv_name, Conv2d({options.in, options.out, options.kernel, options.stride, options.padding}))),
      norm_(add(options.norm_name, BatchNorm({.channels = options.out, .epsilon = options.epsilon}))) {
  if (options.start_at_zero) Tensor(norm_->gamma()).zero();
}

Tensor ConvNorm::forward(const Tensor& input, const Skips& given) {
  const Tensor x = as_f32(input);
  const Turn turn = x.device().take_turn();
  require_same_device("ConvNorm", x, conv_->weight());
  const kernels::Window window = conv_->window(x.shape());
  const auto checked = [&](const Tensor& part, const char* name, const Shape& wanted) {
    if (!part) return part;
    require_same_device("ConvNorm", x, part);
    if (part.shape() == wanted) return as_f32(part);
    throw Error(fmt::format("ConvNorm: {} is {}, but the output is {}", name, to_string(part.shape()),
                            to_string(output_shape(window))));
  };
  const Skips skips{.inner = checked(given.inner, "the skip", output_shape(window)),
                    .outer = checked(given.outer, "the skip", output_shape(window)),
                    .keep = checked(given.keep, "keep", {window.batch, 1, 1, 1})};
  if (!x.device().fuses()) return finish_unfused(conv_(x), skips);
  if (folded_kernels(*this, x) != nullptr && !skips.keep && !needs_grad({skips.inner, skips.outer})) {
    return forward_folded(window, x, skips);
  }

  const auto arithmetic = x.device().forbids_rounding() ? kernels::Arithmetic::exact : kernels::Arithmetic::fast;
  const Tensor raw = conv2d(x, conv_->weight(), window.stride, conv_->options().padding, arithmetic);
  // BatchNorm knows what to say about one value a channel.
  return window.output().rows() > 1 ? finish_fused(raw, skips) : finish_unfused(raw, skips);
}

Tensor ConvNorm::finish_unfused(const Tensor& raw, const Skips& skips) const {
  Tensor y = activate(activation_, skips.inner ? norm_(raw) + skips.inner : norm_(raw));
  if (skips.keep) y = y * skips.keep;
  return skips.outer ? skips.outer + y : y;
}

Tensor ConvNorm::finish_fused(const Tensor& raw, const Skips& skips) const {
  const Device device = raw.device();
  NormUse use = norm_->begin_use();
  Tensor y = Tensor::empty(raw.shape(), device);
  device.kernels().norm_activate({.extent = extent_of(raw),
                                  .norm = use.forward(),
                                  .activation = activation_,
                                  .x = raw.view(),
                                  .inner_skip = view_or_null(skips.inner),
                                  .outer_skip = view_or_null(skips.outer),
                                  .keep = skips.keep ? skips.keep.data() : nullptr,
                                  .y = y.mutable_view()});

  const auto backward = [=, activation = activation_](const Tensor& grad) mutable {
    const auto room_for = [&](const Tensor& input, Tensor& input_grad) {
      if (!input || !input.requires_grad()) return kernels::View();
      input_grad = Tensor::empty(raw.shape(), device);
      return input_grad.mutable_view();
    };
    Gradients grads{{}, {}, skips.outer ? grad : Tensor()};
    device.kernels().norm_activate_backward({.extent = extent_of(raw),
                                             .norm = use.backward(),
                                             .activation = activation,
                                             .x = raw.view(),
                                             .inner_skip = view_or_null(skips.inner),
                                             .keep = skips.keep ? skips.keep.data() : nullptr,
                                             .y_grad = grad.view(),
                                             .x_grad = room_for(raw, grads[0]),
                                             .inner_skip_grad = room_for(skips.inner, grads[1])});
    return grads;
  };
  return record("norm_activate", y, {raw, skips.inner, skips.outer, norm_->gamma(), norm_->beta()}, backward);
}

Tensor ConvNorm::forward_folded(const kernels::Window& window, const Tensor& x, const Skips& skips) {
  kernels::FoldedConvolution& convolution = folded_.get(*this, [&] {
    return x.device().kernels().pack_convolution(window, norm_->fold_into(conv_->weight(), 0).view());
  });
  Tensor y = Tensor::empty(output_shape(window), x.device());
  convolution.run(
      {window, activation_, x.view(), view_or_null(skips.inner), view_or_null(skips.outer), y.mutable_view()});
  return y;
}

}  // namespace effnet
