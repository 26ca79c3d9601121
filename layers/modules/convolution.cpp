#include "effnet/layers/modules/convolution.h"

#include <fmt/core.h>

#include "effnet/kernels/platform/error.h"
#include "effnet/layers/ops/strides.h"
#include "effnet/tensor/trace.h"

namespace effnet {
namespace {

// The two convolutions differ only in their kernels and in the weight's leading axis.
struct ConvolutionKind {
  const char* name;
  int weight_rank;
  void (kernels::PlainKernels::*forward)(const kernels::Convolve&);
  void (kernels::PlainKernels::*backward)(const kernels::ConvolveBackward&);
};

constexpr ConvolutionKind kFull{"conv2d", 4, &kernels::PlainKernels::convolve,
                                &kernels::PlainKernels::convolve_backward};
constexpr ConvolutionKind kDepthwise{"depthwise_conv2d", 3, &kernels::PlainKernels::depthwise,
                                     &kernels::PlainKernels::depthwise_backward};

kernels::Window window_for(const ConvolutionKind& kind, const Shape& input, const Tensor& weight, int stride,
                           Padding padding) {
  if (weight.rank() != kind.weight_rank || input.empty() || weight.size(-1) != input.back()) {
    throw Error(fmt::format("{}: a weight of {} does not fit an input of {}. Channels are the last axis of both",
                            kind.name, to_string(weight.shape()), to_string(input)));
  }
  kernels::Window window =
      make_window(kind.name, input, {{checked_int(weight.size(-3)), checked_int(weight.size(-2))}, stride, padding});
  if (weight.rank() == 4) window.out_channels = checked_int(weight.size(0));
  return window;
}

Tensor convolve(const ConvolutionKind& kind, const Tensor& x, const Tensor& weight, int stride, Padding padding,
                kernels::Arithmetic arithmetic = kernels::Arithmetic::exact) {
  require_same_device(kind.name, x, weight);
  const kernels::Window window = window_for(kind, x.shape(), weight, stride, padding);
  const DType type = x.dtype();
  Tensor y = Tensor::empty(output_shape(window), x.device(), type);
  (x.device().kernels().*kind.forward)({window, x.view(), {weight.rounded(type), type}, y.mutable_view(), arithmetic});

  return record(kind.name, {window}, y, {x, weight}, [=](const Tensor& grad) {
    Gradients grads(2);
    const auto room_for = [](const Tensor& input, Tensor& input_grad) {
      if (!input.requires_grad()) return kernels::View();
      input_grad = Tensor::empty(input.shape(), input.device(), input.dtype());
      return input_grad.mutable_view();
    };
    (x.device().kernels().*kind.backward)({window,
                                           x.view(),
                                           {weight.rounded(type), type},
                                           grad.view(),
                                           room_for(x, grads[0]),
                                           room_for(weight, grads[1]).as<float>(),
                                           arithmetic});
    return grads;
  });
}

// He's rule, which keeps the size of the gradient from layer to layer.
float he_deviation(KernelSize kernel, int outputs) {
  return std::sqrt(2.F / static_cast<float>(kernel.height * kernel.width * outputs));
}

}  // namespace

Tensor conv2d(const Tensor& x, const Tensor& weight, int stride, Padding padding, kernels::Arithmetic arithmetic) {
  const kernels::FusedKernels* fused = x.device().backend().fused();
  const bool keeps_type =
      arithmetic == kernels::Arithmetic::fast && fused != nullptr && x.dtype() == fused->activation_type();
  return convolve(kFull, keeps_type ? x : as_f32(x), weight, stride, padding, arithmetic);
}

Tensor depthwise_conv2d(const Tensor& x, const Tensor& weight, int stride, Padding padding) {
  return convolve(kDepthwise, as_f32(x), weight, stride, padding);
}

Conv2d::Conv2d(const Options& options) : options_(options) {
  const Shape shape{options.out, options.kernel.height, options.kernel.width, options.in};
  weight_ =
      add_parameter("weight", random_weight(shape, he_deviation(options.kernel, options.out)), {.axes = {0, 3, 1, 2}});
  if (options.bias) bias_ = add_parameter("bias", Tensor::zeros({options.out}));
}

Tensor Conv2d::forward(const Tensor& x) {
  const Tensor y = conv2d(x, weight_, options_.stride, options_.padding);
  return bias_ ? y + bias_ : y;
}

kernels::Window Conv2d::window(const Shape& input) const {
  return window_for(kFull, input, weight_, options_.stride, options_.padding);
}

DepthwiseConv2d::DepthwiseConv2d(const Options& options) : options_(options) {
  const auto [height, width] = options.kernel;
  weight_ = add_parameter("weight", random_weight({height, width, options.channels}, he_deviation(options.kernel, 1)),
                          {.axes = {2, 0, 1}, .shape = {options.channels, 1, height, width}});
}

Tensor DepthwiseConv2d::forward(const Tensor& x) {
  return depthwise_conv2d(x, weight_, options_.stride, options_.padding);
}

kernels::Window DepthwiseConv2d::window(const Shape& input) const {
  return window_for(kDepthwise, input, weight_, options_.stride, options_.padding);
}

}  // namespace effnet
