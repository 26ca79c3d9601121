// Squeeze-and-excitation: the whole image decides how much of each channel passes.
// It "squeezes" every channel to its mean, and two small dense layers turn those means into a gate between 0 and 1.
#pragma once

#include "effnet/layers/modules/module.h"

namespace effnet {

class SqueezeExcite : public Module {
 public:
  struct Options {
    int channels, squeezed;
    Activation activation = Activation::silu;  // between the two dense layers
  };
  // Both matrices are [squeezed][channels]. Files hold them as 1 x 1 convolutions.
  struct Weights {
    Tensor reduce, reduce_bias, restore, restore_bias;
  };

  explicit SqueezeExcite(const Options& options);
  Tensor forward(const Tensor& x) override;
  // [batch][channels]
  Tensor gate(const Tensor& x) const;

  const Weights& weights() const { return weights_; }

 private:
  Activation activation_;
  Weights weights_;
};

}  // namespace effnet
