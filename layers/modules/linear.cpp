#include "effnet/layers/modules/linear.h"

namespace effnet {

Linear::Linear(const Options& options) {
  const Shape shape{options.out, options.in};
  const float glorot = std::sqrt(2.F / static_cast<float>(options.in + options.out));
  weight_ = add_parameter("weight", options.start_at_zero ? Tensor::zeros(shape) : random_weight(shape, glorot));
  if (options.bias) bias_ = add_parameter("bias", Tensor::zeros({options.out}));
}

Tensor Linear::forward(const Tensor& x) {
  const Tensor y = matmul(x, weight_, {.b = true});
  return bias_ ? y + bias_ : y;
}

}  // namespace effnet
