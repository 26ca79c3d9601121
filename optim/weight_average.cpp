#include "effnet/optim/weight_average.h"

#include <algorithm>

namespace effnet {

void WeightAverage::update(int64_t steps) {
  const double decay = std::min(decay_, static_cast<double>(1 + steps) / static_cast<double>(10 + steps));
  average_.accumulate((weights_ - average_) * static_cast<float>(1 - decay));
}

}  // namespace effnet
