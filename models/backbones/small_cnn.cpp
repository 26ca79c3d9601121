#include "effnet/models/backbones/small_cnn.h"

#include "effnet/layers/conv_norm.h"

namespace effnet {

SmallCnn::SmallCnn(float epsilon) {
  for (int stage = 1; const int filters : {16, 32, 64}) {
    const std::string number = std::to_string(stage++);
    layers_->append(ConvNorm({.in = channels_, .out = filters, .kernel = 3, .epsilon = epsilon}), "stage" + number);
    layers_->append(Lambda([](const Tensor& x) { return max_pool(x, {2, 2, Padding::none}); }), "pool" + number);
    channels_ = filters;
  }
}

}  // namespace effnet
