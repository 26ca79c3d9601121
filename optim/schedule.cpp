#include "effnet/optim/schedule.h"

#include <algorithm>
#include <numbers>

namespace effnet {

double WarmupCosine::rate(int64_t step) const {
  if (step < warmup_steps) return peak * static_cast<double>(step + 1) / static_cast<double>(warmup_steps + 1);
  if (step >= total_steps) return floor;
  const double done = static_cast<double>(step - warmup_steps) / static_cast<double>(total_steps - warmup_steps);
  return floor + (peak - floor) * (1 + std::cos(std::numbers::pi * done)) / 2;
}

double ReduceOnPlateau::observe(double loss) {
  constexpr double kProgress = 1e-4;  // relative
  if (loss < best * (1 - kProgress)) {
    best = loss;
    epochs_without_progress = 0;
  } else if (++epochs_without_progress > patience) {
    rate = std::min(rate, std::max(rate * factor, floor));
    epochs_without_progress = 0;
  }
  return rate;
}

}  // namespace effnet
