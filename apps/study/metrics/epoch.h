// The figures of one epoch of training.
#pragma once

#include "effnet/apps/study/metrics/estimate.h"

namespace effnet::metrics {

struct Epoch {
  double train_loss = undefined, train_accuracy = undefined;
  double validation_loss = undefined, validation_accuracy = undefined;
  double learning_rate = 0;  // at its end
};

}  // namespace effnet::metrics
