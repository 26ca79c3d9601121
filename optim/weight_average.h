// An exponential moving average of an optimizer's weights. The noise of single batches cancels in it, so it often
// scores better than the latest weights. Batch-norm statistics belong to the weights that they were measured with:
// measure them again after copying the average in.
#pragma once

#include "effnet/optim/optimizer.h"

namespace effnet {

class WeightAverage {
 public:
  WeightAverage(const Optimizer& optimizer, double decay)
      : weights_(optimizer.weights()), average_(weights_.clone()), decay_(decay) {}

  // Call it after each step; `steps` of them came before. Early on the decay is lower, so that the start is forgotten.
  void update(int64_t steps);
  // Like Optimizer::weights().
  Tensor values() const { return average_; }

 private:
  Tensor weights_, average_;
  double decay_;
};

}  // namespace effnet
