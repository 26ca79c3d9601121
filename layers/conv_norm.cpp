#include "effnet/layers/conv_norm.h"

#include <fmt/core.h>

#include "effnet/kernels/platform/error.h"
#include "effnet/layers/ops/strides.h"

namespace effnet {

ConvNorm::ConvNorm(const Options& options)
    : relu_(options.relu),
      conv_(add(options.conv_name, Conv2d({options.in, options.out, options.kernel, options.stride, options.padding}))),
      norm_(add(options.norm_name, BatchNorm({.channels = options.out, .epsilon = options.epsilon}))) {
  if (options.start_at_zero) Tensor(norm_->gamma()).zero();
}

Tensor ConvNorm::forward(const Tensor& input, const Tensor& skipped) {
  const Tensor x = as_f32(input), skip = skipped ? as_f32(skipped) : Tensor();
  const Turn turn = x.device().take_turn();
  require_same_device("ConvNorm", x, conv_->weight());
  const kernels::Window window = conv_->window(x.shape());
  if (skip) require_same_device("ConvNorm", x, skip);
  if (skip && skip.shape() != output_shape(window)) {
    throw Error(fmt::format("ConvNorm: the skip is {}, but the output is {}", to_string(skip.shape()),
                            to_string(output_shape(window))));
  }
  if (!x.device().fuses()) return finish_unfused(conv_(x), skip);
  if (folded_kernels(*this, x) != nullptr && !needs_grad({skip})) return forward_folded(window, x, skip);

  const auto arithmetic = x.device().forbids_rounding() ? kernels::Arithmetic::exact : kernels::Arithmetic::fast;
  const Tensor raw = conv2d(x, conv_->weight(), window.stride, conv_->options().padding, arithmetic);
  // BatchNorm knows what to say about one value a channel.
  return relu_ && window.output().rows() > 1 ? finish_fused(raw, skip) : finish_unfused(raw, skip);
}

Tensor ConvNorm::finish_unfused(const Tensor& raw, const Tensor& skip) const {
  const Tensor sum = skip ? norm_(raw) + skip : norm_(raw);
  return relu_ ? relu(sum) : sum;
}

Tensor ConvNorm::finish_fused(const Tensor& raw, const Tensor& skip) const {
  const Device device = raw.device();
  NormUse use = norm_->begin_use();
  Tensor y = Tensor::empty(raw.shape(), device);
  device.kernels().norm_relu(
      {extent_of(raw), use.forward(), raw.data(), skip ? skip.data() : nullptr, y.mutable_data()});

  const Tensor kept = skip ? y.detach() : Tensor();
  return record("norm_relu", y, {raw, skip, norm_->gamma(), norm_->beta()}, [=](const Tensor& grad) mutable {
    Tensor raw_grad = raw.requires_grad() ? Tensor::empty(raw.shape(), device) : Tensor();
    Tensor skip_grad = kept ? Tensor::empty(raw.shape(), device) : Tensor();
    device.kernels().norm_relu_backward({.extent = extent_of(raw),
                                         .norm = use.backward(),
                                         .x = raw.data(),
                                         .y = kept ? kept.data() : nullptr,
                                         .y_grad = grad.data(),
                                         .x_grad = raw_grad ? raw_grad.mutable_data() : nullptr,
                                         .skip_grad = skip_grad ? skip_grad.mutable_data() : nullptr});
    return Gradients{raw_grad, skip_grad};
  });
}

Tensor ConvNorm::forward_folded(const kernels::Window& window, const Tensor& x, const Tensor& skip) {
  kernels::FoldedConvolution& convolution = folded_.get(*this, [&] {
    return x.device().kernels().pack_convolution(window, norm_->fold_into(conv_->weight(), 0).view());
  });
  Tensor y = Tensor::empty(output_shape(window), x.device());
  convolution.run({window, x.data(), skip ? skip.data() : nullptr, relu_, y.mutable_data()});
  return y;
}

}  // namespace effnet
