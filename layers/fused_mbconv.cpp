#include "effnet/layers/fused_mbconv.h"

namespace effnet {

// The names are timm's.
FusedMBConv::FusedMBConv(const Options& options) : options_(options) {
  const bool expands = options.expansion != 1;
  const int wide = expands ? options.in * options.expansion : options.out;
  expand_ = add("", ConvNorm({.in = options.in,
                              .out = wide,
                              .kernel = options.kernel,
                              .stride = options.stride,
                              .padding = options.padding,
                              .epsilon = options.epsilon,
                              .activation = options.activation,
                              .conv_name = expands ? "conv_exp" : "conv",
                              .norm_name = "bn1"}));
  if (expands) {
    project_ = add("", ConvNorm({.in = wide,
                                 .out = options.out,
                                 .epsilon = options.epsilon,
                                 .activation = Activation::none,
                                 .conv_name = "conv_pwl",
                                 .norm_name = "bn2"}));
  }
  drop_path_ = add("drop_path", StochasticDepth(has_skip() ? options.drop_rate : 0));
}

// The last unit adds the skip, which saves a pass over the output.
Tensor FusedMBConv::forward(const Tensor& x) {
  const ConvNorm::Skips skips{.outer = has_skip() ? x : Tensor(), .keep = drop_path_->draw_mask(x.shape(), x.device())};
  return project_ ? project_->forward(expand_(x), skips) : expand_->forward(x, skips);
}

}  // namespace effnet
