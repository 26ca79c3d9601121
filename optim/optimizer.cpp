#include "effnet/optim/optimizer.h"

#include <fmt/core.h>

#include <algorithm>
#include <cstddef>
#include <utility>

#include "effnet/kernels/platform/error.h"
#include "effnet/layers/fused/fusion.h"
#include "effnet/layers/ops/ops.h"
#include "effnet/layers/ops/strides.h"

namespace effnet {
namespace {

using kernels::UpdateKind;
using kernels::UpdateRule;

// Keeps each parameter aligned, in fp32 and in its 16-bit copy.
constexpr int64_t kPlaceMultiple = kernels::kAlignment / 2;

float setting(const char* name, double value, double below = INFINITY) {
  if (value >= 0 && value < below) return static_cast<float>(value);
  throw UsageError(fmt::format("an optimizer's {} must be at least 0 and below {}, not {}", name, below, value));
}

// 1 - beta, in double, where it is exact.
float averaging_rate(const char* name, double beta) {
  setting(name, beta, 1);
  return static_cast<float>(1 - beta);
}

UpdateRule adam_rule(UpdateKind kind, const AdamOptions& options) {
  return with_common_options({.kind = kind,
                              .first_rate = averaging_rate("beta1", options.beta1),
                              .second_rate = averaging_rate("beta2", options.beta2),
                              .epsilon = setting("epsilon", options.epsilon)},
                             options.weight_decay, options.max_gradient_norm);
}

}  // namespace

UpdateRule with_common_options(UpdateRule rule, double weight_decay, double max_gradient_norm) {
  rule.weight_decay = setting("weight decay", weight_decay);
  rule.max_gradient_norm = setting("largest gradient norm", max_gradient_norm);
  return rule;
}

Optimizer::Optimizer(const std::vector<Tensor>& parameters, const UpdateRule& rule, double learning_rate)
    : rule_(rule) {
  const bool has_second = has_second_average(rule.kind);
  if (has_second && rule.epsilon == 0) throw UsageError("an optimizer's epsilon must be above 0");
  int64_t count = 0;
  for (const bool decays : {true, false}) {
    for (const Tensor& parameter : parameters) {
      const auto is_this = [&](const auto& place) { return place.first.is(parameter); };
      if (!parameter.requires_grad() || (parameter.rank() > 1) != decays) continue;
      if (std::any_of(places_.begin(), places_.end(), is_this)) continue;  // shared by two layers
      places_.emplace_back(parameter, count);
      count += kernels::round_up(parameter.size(), kPlaceMultiple);
    }
    if (decays) decayed_ = count;
  }
  if (places_.empty()) throw Error("an optimizer needs a parameter that requires a gradient");

  const Device device = places_[0].first.device();
  weights_ = Tensor::zeros({count}, device);
  gradients_ = Tensor::zeros({count}, device);
  kept_["first"] = Tensor::zeros({count}, device);
  if (has_second) kept_["second"] = Tensor::full({count}, rule.kind == UpdateKind::rmsprop_tf ? 1 : 0, device);
  for (auto& [parameter, first] : places_) {
    require_same_device("optimizer", parameter, weights_);
    Tensor values = weights_.alias(parameter.shape(), first), grad = gradients_.alias(parameter.shape(), first);
    values.copy_from(parameter);
    if (parameter.grad()) grad.copy_from(parameter.grad());
    parameter.rebind(values, grad);
  }

  const kernels::UpdateState initial;
  kept_["status"] = status_ = Tensor::empty({sizeof initial}, device, DType::u8);
  status_.upload(&initial);
  set_learning_rate(static_cast<float>(learning_rate));
}

void Optimizer::step() {
  for (const auto& [parameter, first] : places_) {
    if (parameter.data() == weights_.data() + first) continue;
    throw Error("a parameter has moved to another device or optimizer since this optimizer was made. Make a new one");
  }
  weights_.device().kernels().update(
      {.rule = rule_,
       .state = status_.mutable_view().as<kernels::UpdateState>(),
       .count = weights_.size(),
       .decayed = decayed_,
       .weights = weights_.mutable_data(),
       .gradients = gradients_.data(),
       .first = kept_.at("first").mutable_data(),
       .second = has_second_average(rule_.kind) ? kept_.at("second").mutable_data() : nullptr,
       .rate_factors = rate_factors_ ? rate_factors_.data() : nullptr});
  rule_.scales_loss = false;
}

bool Optimizer::scales_loss() const { return has_loss_scale_ && needs_loss_scale(weights_.device()); }

Tensor Optimizer::scaled(const std::function<Tensor()>& loss) {
  rule_.scales_loss = scales_loss();
  if (!rule_.scales_loss) return loss();
  const ScaledGradients in_fp16;
  return loss() * status_field(offsetof(kernels::UpdateState, loss_scale));
}

void Optimizer::set_loss_scale(float scale) {
  kernels::UpdateState state = status();
  state.loss_scale = setting("loss scale", scale);
  has_loss_scale_ = scale > 0;
  if (!has_loss_scale_) state.skipped_steps += std::exchange(state.refused_steps, 0);
  status_.upload(&state);
}

Tensor Optimizer::status_field(size_t offset) const {
  Tensor field = Tensor::empty({}, status_.device());
  field.device().backend().copy(field.mutable_data(), status_.view().as<uint8_t>() + offset, sizeof(float));
  return field;
}

void Optimizer::scale_rate(const std::vector<Tensor>& parameters, double factor) {
  constexpr int64_t kRun = kernels::Update::kRun;
  if (setting("factor of the rate", factor) == 1) return;
  if (!rate_factors_) rate_factors_ = Tensor::full({weights_.size() / kRun, 1}, 1, weights_.device());
  for (const auto& place : places_) {
    if (std::ranges::none_of(parameters, [&](const Tensor& parameter) { return parameter.is(place.first); })) continue;
    const int64_t runs = kernels::ceil_div(place.first.size(), kRun);
    rate_factors_.alias({runs}, place.second / kRun)
        .copy_from(Tensor::full({runs}, static_cast<float>(factor), weights_.device()));
  }
}

void Optimizer::set_learning_rate(float rate) {
  learning_rate_ = setting("learning rate", rate);
  status_.alias({sizeof rate}, offsetof(kernels::UpdateState, learning_rate)).upload(&learning_rate_);
}

kernels::UpdateState Optimizer::status() const {
  kernels::UpdateState status;
  status_.download(&status);
  return status;
}

NamedTensors Optimizer::state() const {
  NamedTensors state = kept_;
  for (auto& [name, tensor] : state)
    tensor = tensor.device() == Device::cpu() ? tensor.clone() : tensor.to(Device::cpu());
  return state;
}

void Optimizer::load_state(const NamedTensors& saved) {
  // A run from before there was a loss scale gets one of 0, and so goes on in the type that it had.
  NamedTensors state = saved;
  if (const auto old = state.find("status"); old != state.end() && old->second.dtype() == DType::u8 &&
                                             old->second.shape() == Shape{offsetof(kernels::UpdateState, loss_scale)}) {
    Tensor longer = Tensor::zeros(status_.shape(), Device::cpu(), DType::u8);
    longer.alias(old->second.shape()).copy_from(old->second);
    old->second = longer;
  }
  for (const auto& [name, tensor] : kept_) {
    const auto found = state.find(name);
    if (found != state.end() && found->second.shape() == tensor.shape() && found->second.dtype() == tensor.dtype())
      continue;
    throw Error(fmt::format("the optimizer's tensor {} is missing, or belongs to another model", name));
  }
  for (auto& [name, tensor] : kept_) tensor.copy_from(state.at(name));
  const kernels::UpdateState loaded = status();
  learning_rate_ = loaded.learning_rate;
  has_loss_scale_ = loaded.loss_scale > 0;
}

Sgd::Sgd(const std::vector<Tensor>& parameters, const Options& options)
    : Optimizer(parameters,
                with_common_options({.kind = UpdateKind::sgd,
                                     .nesterov = options.nesterov,
                                     .momentum = setting("momentum", options.momentum, 1)},
                                    options.weight_decay, options.max_gradient_norm),
                options.learning_rate) {}

Adam::Adam(const std::vector<Tensor>& parameters, const AdamOptions& options)
    : Optimizer(parameters, adam_rule(UpdateKind::adam, options), options.learning_rate) {}

AdamW::AdamW(const std::vector<Tensor>& parameters, const AdamOptions& options)
    : Optimizer(parameters, adam_rule(UpdateKind::adamw, options), options.learning_rate) {}

RmsProp::RmsProp(const std::vector<Tensor>& parameters, const Options& options)
    : Optimizer(parameters,
                with_common_options(
                    {.kind = options.variant == Variant::pytorch ? UpdateKind::rmsprop : UpdateKind::rmsprop_tf,
                     .momentum = setting("momentum", options.momentum, 1),
                     .second_rate = averaging_rate("alpha", options.alpha),
                     .epsilon = setting("epsilon", options.epsilon)},
                    options.weight_decay, options.max_gradient_norm),
                options.learning_rate) {}

}  // namespace effnet
