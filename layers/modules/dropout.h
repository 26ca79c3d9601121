// Dropout zeroes values at random during training, and scales the rest so that their mean stays the same.
// Stochastic depth does that to a whole sample's residual branch, so that the sample skips the block.
// Device::seed() decides the draws.
#pragma once

#include "effnet/layers/modules/module.h"

namespace effnet {

// Each value is 0 with probability `rate`, and otherwise 1 / (1 - rate).
Tensor dropout_mask(Shape shape, float rate, Device device);

class Dropout : public Module {
 public:
  explicit Dropout(float rate);
  Tensor forward(const Tensor& x) override;

  bool is_active() const { return is_training() && rate_ > 0; }
  // The factors for an input of this shape; a tensor that is not there unless is_active().
  Tensor draw_mask(const Shape& input, Device device) const;

 protected:
  virtual Shape mask_shape(const Shape& input) const { return input; }

 private:
  float rate_;
};

class StochasticDepth : public Dropout {
 public:
  using Dropout::Dropout;

 protected:
  Shape mask_shape(const Shape& input) const override;
};

}  // namespace effnet
