// AdamW as a user would write it, to compare with the built-in one.
#pragma once

#include <cmath>

#include "effnet/layers/ops/ops.h"
#include "effnet/optim/custom_optimizer.h"

namespace effnet::testing {

class AdamInOps : public CustomOptimizer {
 public:
  AdamInOps(const std::vector<Tensor>& parameters, const Options& options)
      : CustomOptimizer(parameters, options, {"m", "v"}) {}

 private:
  void update(const Step& step, Tensor& weights, NamedTensors& kept) const override {
    Tensor &m = kept.at("m"), &v = kept.at("v");
    m = 0.9F * m + 0.1F * step.gradient;
    v = 0.999F * v + 0.001F * step.gradient * step.gradient;
    const auto corrected = [&](const Tensor& average, double beta) {
      return average / (1 - exp(step.number * static_cast<float>(std::log(beta))));
    };
    weights = weights - step.rate * (step.decay * weights + corrected(m, 0.9) / (sqrt(corrected(v, 0.999)) + 1e-8F));
  }
};

}  // namespace effnet::testing
