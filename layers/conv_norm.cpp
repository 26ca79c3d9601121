#include "effnet/layers/conv_norm.h"

namespace effnet {

ConvNorm::ConvNorm(const Options& options)
    : relu_(options.relu),
      conv_(add(options.conv_name, Conv2d({options.in, options.out, options.kernel, options.stride, options.padding}))),
      norm_(add(options.norm_name, BatchNorm({.channels = options.out, .epsilon = options.epsilon}))) {
  if (options.start_at_zero) Tensor(norm_->gamma()).zero();
}

Tensor ConvNorm::forward(const Tensor& x, const Tensor& skip) {
  Tensor y = norm_(conv_(x));
  if (skip) y = y + skip;
  return relu_ ? relu(y) : y;
}

}  // namespace effnet
