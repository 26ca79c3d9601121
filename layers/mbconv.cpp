#include "effnet/layers/mbconv.h"

#include <fmt/core.h>

#include "effnet/kernels/platform/error.h"
#include "effnet/layers/fused/fused_block.h"
#include "effnet/layers/ops/strides.h"

namespace effnet {

// The names are timm's.
MBConv::MBConv(const Options& options) : options_(options) {
  if (!(options.squeeze_ratio >= 0 && options.squeeze_ratio <= options.expansion)) {
    throw UsageError(fmt::format(
        "MBConv: the squeeze ratio is {:g}, and must be from 0 (for no squeeze-excite) to the expansion, {}",
        options.squeeze_ratio, options.expansion));
  }
  const int wide = options.in * options.expansion;
  int norms = 0;
  const auto add_norm = [&](int channels) {
    return add(fmt::format("bn{}", ++norms), BatchNorm({.channels = channels, .epsilon = options.epsilon}));
  };
  if (options.expansion != 1) {
    expand_ = add("conv_pw", Conv2d({.in = options.in, .out = wide}));
    expand_norm_ = add_norm(wide);
  }
  depthwise_ = add("conv_dw", DepthwiseConv2d({wide, options.kernel, options.stride, options.padding}));
  depthwise_norm_ = add_norm(wide);
  if (options.squeeze_ratio > 0) {
    const int squeezed = std::max(1, static_cast<int>(options.in * options.squeeze_ratio));
    squeeze_excite_ =
        add("se", SqueezeExcite({.channels = wide, .squeezed = squeezed, .activation = options.activation}));
  }
  project_ = add(expand_ ? "conv_pwl" : "conv_pw", Conv2d({.in = wide, .out = options.out}));
  project_norm_ = add_norm(options.out);
  drop_path_ = add("drop_path", StochasticDepth(has_skip() ? options.drop_rate : 0));
}

Tensor MBConv::forward_unfused(const Tensor& x) {
  Tensor y = expand_ ? activate(options_.activation, expand_norm_(expand_(x))) : x;
  y = activate(options_.activation, depthwise_norm_(depthwise_(y)));
  if (squeeze_excite_) y = squeeze_excite_(y);
  y = project_norm_(project_(y));
  return has_skip() ? x + drop_path_(y) : y;
}

Tensor MBConv::forward(const Tensor& x) {
  const Turn turn = x.device().take_turn();
  require_same_device("MBConv", x, project_->weight());
  const kernels::BlockShape shape = shape_for(x.shape());
  if (auto* folded = folded_kernels(*this, x); folded != nullptr && folded->accepts_block(shape)) {
    return forward_folded(*folded, shape, x);
  }
  if (auto* fused = fused_kernels(x.device()); fused != nullptr && fused->accepts_block(shape)) {
    return forward_fused(*fused, shape, x);
  }
  return forward_unfused(as_f32(x));
}

kernels::BlockShape MBConv::shape_for(const Shape& input) const {
  if (input.size() != 4 || input[3] != options_.in) {
    throw Error(fmt::format("MBConv: the input is {}, not [batch, height, width, {}]", to_string(input), options_.in));
  }
  return {.in_channels = options_.in,
          .depthwise = depthwise_->window({input[0], input[1], input[2], depthwise_->options().channels}),
          .squeezed = squeeze_excite_ ? static_cast<int>(squeeze_excite_->weights().reduce_bias.size()) : 0,
          .out_channels = options_.out,
          .expands = expand_ != nullptr,
          .has_skip = has_skip(),
          .activation = options_.activation};
}

Tensor MBConv::forward_fused(kernels::FusedKernels& kernels, const kernels::BlockShape& shape, const Tensor& input) {
  const Tensor x = cast(input, kernels.activation_type());
  const Tensor skip = has_skip() ? x : Tensor();
  const auto block = std::make_shared<FusedBlock>(kernels, *this, shape);

  if (!expand_) {
    return record("MBConv", block->forward({x}, skip), node_inputs(x, {this}), [=](const Tensor& grad) {
      Tensor x_grad = block->backward(grad);
      if (skip) x_grad.accumulate(grad);
      return Gradients{x_grad};
    });
  }
  const auto expand = std::make_shared<FusedExpand>(kernels, x, *expand_, *expand_norm_);
  return record("MBConv", block->forward(expand->forward(), skip), node_inputs(x, {this}), [=](const Tensor& grad) {
    return Gradients{expand->backward(block->backward(grad), skip ? grad : Tensor())};
  });
}

Tensor MBConv::forward_folded(kernels::FoldedKernels& kernels, const kernels::BlockShape& shape, const Tensor& input) {
  kernels::FoldedBlock& block = folded_.get(*this, [&] {
    const SqueezeExcite::Weights excite = squeeze_excite_ ? squeeze_excite_->weights() : SqueezeExcite::Weights{};
    return kernels.pack_block(
        shape, {.expand = expand_ ? expand_norm_->fold_into(expand_->weight(), 0).view() : kernels::FoldedWeight{},
                .depthwise = depthwise_norm_->fold_into(depthwise_->weight(), -1).view(),
                .reduce = WeightAndBias{excite.reduce, excite.reduce_bias}.view(),
                .restore = WeightAndBias{excite.restore, excite.restore_bias}.view(),
                .project = project_norm_->fold_into(project_->weight(), 0).view()});
  });
  const Tensor x = cast(input, kernels.activation_type());
  Tensor y = Tensor::empty(output_shape(shape), x.device(), x.dtype());
  block.run(shape, x.view(), y.mutable_view());
  return y;
}

}  // namespace effnet
