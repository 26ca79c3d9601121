#include "effnet/layers/fused/fusion.h"

#include "effnet/layers/modules/batch_norm.h"
#include "effnet/layers/modules/dropout.h"

namespace effnet {

namespace {

thread_local int scaled_scopes = 0;

bool allows_fast_kernels(Device device) { return device.fuses() && !device.forbids_rounding(); }

}  // namespace

bool needs_loss_scale(Device device) {
  const kernels::FusedKernels* const fused = device.backend().fused();
  return allows_fast_kernels(device) && fused != nullptr && fused->activation_type() == DType::f16;
}

ScaledGradients::ScaledGradients() { ++scaled_scopes; }
ScaledGradients::~ScaledGradients() { --scaled_scopes; }

kernels::FusedKernels* fused_kernels(Device device) {
  if (grad_enabled() && scaled_scopes == 0 && needs_loss_scale(device)) return nullptr;
  return allows_fast_kernels(device) ? device.backend().fused() : nullptr;
}

kernels::FoldedKernels* folded_kernels(Module& layer, const Tensor& x) {
  if (!allows_fast_kernels(x.device()) || (grad_enabled() && needs_grad(node_inputs(x, {&layer})))) return nullptr;
  for (const BatchNorm* norm : layer.find_all<BatchNorm>()) {
    if (norm->uses_batch()) return nullptr;
  }
  for (const Dropout* dropout : layer.find_all<Dropout>()) {
    if (dropout->is_active()) return nullptr;
  }
  return x.device().backend().folded();
}

kernels::Weight fused_weight(const Tensor& parameter, Direction direction) {
  kernels::Weight weight{parameter.data(), parameter.rounded(parameter.device().backend().fused()->activation_type())};
  if (direction == Direction::backward && parameter.requires_grad())
    weight.grad = parameter.grad_buffer().mutable_data();
  return weight;
}

std::vector<Tensor> node_inputs(const Tensor& x, const std::vector<const Module*>& layers) {
  std::vector<Tensor> inputs{x};
  for (const Module* layer : layers) {
    const std::vector<Tensor> parameters = layer->parameters();
    inputs.insert(inputs.end(), parameters.begin(), parameters.end());
  }
  return inputs;
}

}  // namespace effnet
