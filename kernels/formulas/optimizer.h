// The optimizers' update of one weight w, given its gradient g. `first` and `second` are running averages.
//
//   sgd         first = momentum first + g;  w -= rate first, or with Nesterov rate (g + momentum first)
//   adam        first and second average g and g^2, and are corrected for starting at 0;
//               w -= rate first / (sqrt(second) + epsilon)
//   adamw       the same, but weight decay shrinks w directly instead of being added to g
//   rmsprop     PyTorch's: first = momentum first + g / (sqrt(second) + epsilon);  w -= rate first
//   rmsprop_tf  TensorFlow's, which trained EfficientNet: second starts at 1, and
//               first = momentum first + rate g / sqrt(second + epsilon);  w -= first
#pragma once

#include <cmath>

#include "effnet/kernels/view.h"

namespace effnet::kernels {

enum class UpdateKind : uint8_t { sgd, adam, adamw, rmsprop, rmsprop_tf };

struct UpdateRule {
  UpdateKind kind = UpdateKind::sgd;
  bool nesterov = false;
  float momentum = 0;
  float first_rate = 0, second_rate = 0;  // 1 - beta, which fp32 holds more exactly than beta
  float epsilon = 0, weight_decay = 0;
  float max_gradient_norm = 0;  // 0 for no clipping
};

// What changes from step to step. It lives on the device, so that one captured graph serves every step.
struct UpdateState {
  float learning_rate = 0;
  int32_t steps = 0;
  int32_t refused_steps = 0;  // those whose gradient was not finite, and which changed nothing
  float gradient_norm = 0;    // of the latest step, before clipping
  float gradient_scale = 1;
  float first_correction = 1, second_correction = 1;  // 1 / (1 - beta^steps)
};

struct Update {
  UpdateRule rule;
  UpdateState* state;
  int64_t count;    // a multiple of 16
  int64_t decayed;  // only this many weights, the first ones, decay; also a multiple of 16
  float* weights;
  const float* gradients;
  float *first, *second;  // `second` is null for sgd
};

// Once a step, before any weight.
EFFNET_HOST_DEVICE void begin_update(const UpdateRule& rule, UpdateState& state, double gradient_sum_of_squares) {
  state.gradient_norm = static_cast<float>(std::sqrt(gradient_sum_of_squares));
  if (!std::isfinite(state.gradient_norm)) {
    ++state.refused_steps;
    return;
  }
  ++state.steps;
  state.gradient_scale =
      rule.max_gradient_norm > 0 ? fminf(1, rule.max_gradient_norm / (state.gradient_norm + 1e-6F)) : 1;
  if (rule.kind != UpdateKind::adam && rule.kind != UpdateKind::adamw) return;
  state.first_correction = -1 / expm1f(static_cast<float>(state.steps) * log1pf(-rule.first_rate));
  state.second_correction = -1 / expm1f(static_cast<float>(state.steps) * log1pf(-rule.second_rate));
}

EFFNET_HOST_DEVICE bool is_refused(const UpdateState& state) { return !std::isfinite(state.gradient_norm); }

// Not to be called in a step that is_refused(). `decay` is the rule's weight decay, or 0.
EFFNET_HOST_DEVICE void update_weight(const UpdateRule& rule, const UpdateState& state, float decay, float gradient,
                                      float& weight, float& first, float& second) {
  const float rate = state.learning_rate;
  float g = gradient * state.gradient_scale;
  if (rule.kind == UpdateKind::adamw) {
    weight *= 1 - rate * decay;
  } else {
    g += decay * weight;
  }
  if (rule.kind != UpdateKind::sgd) second += rule.second_rate * (g * g - second);

  switch (rule.kind) {
    case UpdateKind::sgd:
      first = rule.momentum * first + g;
      weight -= rate * (rule.nesterov ? g + rule.momentum * first : first);
      break;
    case UpdateKind::adam:
    case UpdateKind::adamw:
      first += rule.first_rate * (g - first);
      weight -= rate * state.first_correction * first / (sqrtf(second * state.second_correction) + rule.epsilon);
      break;
    case UpdateKind::rmsprop:
      first = rule.momentum * first + g / (sqrtf(second) + rule.epsilon);
      weight -= rate * first;
      break;
    case UpdateKind::rmsprop_tf:
      first = rule.momentum * first + rate * g / sqrtf(second + rule.epsilon);
      weight -= first;
      break;
  }
}

}  // namespace effnet::kernels
