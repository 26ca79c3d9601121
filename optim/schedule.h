// Learning-rate schedules. Each gives a rate, for Optimizer::set_learning_rate(); a constant rate needs none.
#pragma once

#include <cmath>
#include <cstdint>

namespace effnet {

// Climbs in a line to the peak, while the optimizer's averages and a new head settle, then falls along half a cosine.
struct WarmupCosine {
  double peak = 1e-3, floor = 0;
  int64_t warmup_steps = 0, total_steps = 1;

  // Steps count from 0.
  double rate(int64_t step) const;
};

// Cuts the rate when a loss has stopped falling, as PyTorch's ReduceLROnPlateau does.
struct ReduceOnPlateau {
  double rate = 1e-3, factor = 0.1, floor = 0;
  int patience = 3;  // this many epochs without progress are tolerated
  double best = INFINITY;
  int epochs_without_progress = 0;

  // Call it after each epoch. Returns the rate for the next.
  double observe(double loss);
};

}  // namespace effnet
