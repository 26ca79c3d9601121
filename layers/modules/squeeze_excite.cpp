#include "effnet/layers/modules/squeeze_excite.h"

#include "effnet/layers/ops/pool.h"

namespace effnet {

SqueezeExcite::SqueezeExcite(const Options& options) : activation_(options.activation) {
  const int channels = options.channels, squeezed = options.squeezed;
  const auto matrix = [&](int outputs) {
    return random_weight({squeezed, channels}, std::sqrt(2.F / static_cast<float>(outputs)));
  };
  weights_ = {
      add_parameter("conv_reduce.weight", matrix(squeezed), {.shape = {squeezed, channels, 1, 1}}),
      add_parameter("conv_reduce.bias", Tensor::zeros({squeezed})),
      add_parameter("conv_expand.weight", matrix(channels), {.axes = {1, 0}, .shape = {channels, squeezed, 1, 1}}),
      add_parameter("conv_expand.bias", Tensor::zeros({channels}))};
}

Tensor SqueezeExcite::gate(const Tensor& x) const {
  const Tensor hidden =
      activate(activation_, matmul(global_average_pool(x), weights_.reduce, {.b = true}) + weights_.reduce_bias);
  return sigmoid(matmul(hidden, weights_.restore) + weights_.restore_bias);
}

Tensor SqueezeExcite::forward(const Tensor& x) { return x * reshape(gate(x), {x.size(0), 1, 1, x.size(3)}); }

}  // namespace effnet
