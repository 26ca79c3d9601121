#include "effnet/optim/custom_optimizer.h"

#include <algorithm>
#include <cstddef>

#include "effnet/kernels/platform/error.h"
#include "effnet/layers/ops/ops.h"

namespace effnet {

CustomOptimizer::CustomOptimizer(const std::vector<Tensor>& parameters, const Options& options,
                                 const std::vector<std::string>& names)
    : Optimizer(parameters,
                with_common_options({.kind = kernels::UpdateKind::clip_only}, options.weight_decay,
                                    options.max_gradient_norm),
                options.learning_rate),
      names_(names) {
  const Device device = weights().device();
  std::vector<float> decay(weights().size());
  std::fill_n(decay.begin(), decayed(), static_cast<float>(options.weight_decay));
  decay_ = Tensor::from(weights().shape(), decay).to(device);
  zero_ = Tensor::zeros({}, device);
  kept_["steps"] = Tensor::zeros({}, device);
  for (const std::string& name : names) kept_["rule." + name] = Tensor::zeros(weights().shape(), device);
}

// A GPU cannot be asked whether the step was refused without waiting for it. So the rule always runs, in a refused step
// on the last finite gradient, and its results count once or not at all.
void CustomOptimizer::step() {
  Optimizer::step();
  const NoGrad no_grad;
  const Tensor is_taken = equal(status_field(offsetof(kernels::UpdateState, gradient_norm)) * 0, zero_);
  const auto settle = [&](Tensor old, const Tensor& proposed) {
    if (proposed.shape() != old.shape()) throw Error("an optimizer's rule must keep the shapes of its tensors");
    old.copy_from(is_taken * proposed + (1 - is_taken) * old);
  };

  Tensor rate = status_field(offsetof(kernels::UpdateState, learning_rate));
  if (rate_factors())
    rate = (rate * rate_factors() + Tensor::zeros({kernels::Update::kRun}, rate.device())).alias(weights().shape());
  const Step step{kept_.at("first"), decay_, rate, kept_.at("steps") + 1};
  Tensor proposed = weights();
  NamedTensors kept;
  for (const std::string& name : names_) kept[name] = kept_.at("rule." + name).clone();  // one may become another
  update(step, proposed, kept);
  for (const std::string& name : names_) settle(kept_.at("rule." + name), kept.at(name));
  settle(weights(), proposed);
  settle(kept_.at("steps"), step.number);
}

}  // namespace effnet
