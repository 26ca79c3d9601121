// The optimizers' rules. Each updates one weight w, given its gradient g and its running averages.
#pragma once

#include <cmath>

#include "effnet/kernels/view.h"

namespace effnet::kernels {

enum class UpdateKind : uint8_t { sgd, adam, adamw, rmsprop, rmsprop_tf, clip_only };

struct UpdateRule {
  UpdateKind kind = UpdateKind::sgd;
  bool nesterov = false;
  float momentum = 0;
  float first_rate = 0, second_rate = 0;  // 1 - beta, which fp32 holds more exactly than beta
  float epsilon = 0, weight_decay = 0;
  float max_gradient_norm = 0;  // 0 for no clipping
  bool scales_loss = false;     // the gradients are UpdateState::loss_scale times too large
};

// What changes from step to step. It lives on the device, so that one captured graph serves every step.
struct UpdateState {
  float learning_rate = 0;
  int32_t steps = 0;
  int32_t refused_steps = 0;  // those whose gradient was not finite, and which changed nothing
  float gradient_norm = 0;    // of the latest step, before clipping
  float gradient_scale = 1;
  float first_correction = 1, second_correction = 1;  // 1 / (1 - beta^steps)

  // See adapt_loss_scale(). Older checkpoints end before these.
  float loss_scale = 0x1p14F;  // 0 once fp16 is given up
  int32_t steps_at_scale = 0;
  int32_t skipped_steps = 0;  // those that overflowed at too large a scale, and changed nothing else
};

// What a rule knows beside its weight. `decay` is the weight decay, or 0 for a weight that has none.
struct UpdateStep : UpdateRule, UpdateState {
  float decay;
};

// Sutskever et al. (2013), in PyTorch's form.
struct SgdRule {
  static constexpr bool kHasSecond = false;
  EFFNET_HOST_DEVICE void operator()(const UpdateStep& step, float g, float& w, float& velocity,
                                     float& /*none*/) const {
    g += step.decay * w;
    velocity = step.momentum * velocity + g;
    w -= step.learning_rate * (step.nesterov ? g + step.momentum * velocity : velocity);
  }
};

// Kingma and Ba (2015). m and v average g and its square, and are corrected for starting at 0.
struct AdamRule {
  static constexpr bool kHasSecond = true;
  EFFNET_HOST_DEVICE void operator()(const UpdateStep& step, float g, float& w, float& m, float& v) const {
    descend(step, g + step.decay * w, w, m, v);
  }
  EFFNET_HOST_DEVICE void descend(const UpdateStep& step, float g, float& w, float& m, float& v) const {
    m += step.first_rate * (g - m);
    v += step.second_rate * (g * g - v);
    w -= step.learning_rate * step.first_correction * m / (sqrtf(v * step.second_correction) + step.epsilon);
  }
};

// Loshchilov and Hutter (2019): weight decay shrinks w itself, and stays out of the averages.
struct AdamWRule {
  static constexpr bool kHasSecond = true;
  EFFNET_HOST_DEVICE void operator()(const UpdateStep& step, float g, float& w, float& m, float& v) const {
    w *= 1 - step.learning_rate * step.decay;
    AdamRule().descend(step, g, w, m, v);
  }
};

// Tieleman and Hinton (2012), in PyTorch's form.
struct RmsPropRule {
  static constexpr bool kHasSecond = true;
  EFFNET_HOST_DEVICE void operator()(const UpdateStep& step, float g, float& w, float& velocity, float& square) const {
    g += step.decay * w;
    square += step.second_rate * (g * g - square);
    velocity = step.momentum * velocity + g / (sqrtf(square) + step.epsilon);
    w -= step.learning_rate * velocity;
  }
};

// The same in TensorFlow's form, which trained EfficientNet. `square` starts at 1.
struct RmsPropTfRule {
  static constexpr bool kHasSecond = true;
  EFFNET_HOST_DEVICE void operator()(const UpdateStep& step, float g, float& w, float& velocity, float& square) const {
    g += step.decay * w;
    square += step.second_rate * (g * g - square);
    velocity = step.momentum * velocity + step.learning_rate * g / sqrtf(square + step.epsilon);
    w -= velocity;
  }
};

// Only hands on the clipped gradient, to a rule that is written in ops (optim/custom_optimizer.h).
struct ClipOnlyRule {
  static constexpr bool kHasSecond = false;
  EFFNET_HOST_DEVICE void operator()(const UpdateStep& /*step*/, float g, float& /*w*/, float& clipped,
                                     float& /*none*/) const {
    clipped = g;
  }
};

// Calls use(rule), so that a backend writes its loop once and gets it compiled for each rule.
template <class Use>
void with_rule(UpdateKind kind, const Use& use) {
  switch (kind) {
    case UpdateKind::sgd: return use(SgdRule());
    case UpdateKind::adam: return use(AdamRule());
    case UpdateKind::adamw: return use(AdamWRule());
    case UpdateKind::rmsprop: return use(RmsPropRule());
    case UpdateKind::rmsprop_tf: return use(RmsPropTfRule());
    case UpdateKind::clip_only: return use(ClipOnlyRule());
  }
}

inline bool has_second_average(UpdateKind kind) {
  bool has = false;
  with_rule(kind, [&]<class Rule>(Rule) { has = Rule::kHasSecond; });
  return has;
}

struct Update {
  static constexpr int kRun = 16;  // of weights that share their decay and rate

  UpdateRule rule;
  UpdateState* state;
  int64_t count;    // a multiple of kRun
  int64_t decayed;  // only this many weights, the first ones, decay; also a multiple of kRun
  float* weights;
  const float* gradients;
  float *first, *second;                // the running averages. `second` is null for a rule that has none
  const float* rate_factors = nullptr;  // of each run; null for 1

  EFFNET_HOST_DEVICE UpdateStep step_at(int64_t weight) const {
    UpdateStep step{rule, *state, weight < decayed ? rule.weight_decay : 0};
    if (rate_factors != nullptr) step.learning_rate *= rate_factors[weight / kRun];
    return step;
  }
};

// Most gradients of activations lie below 2^-14, where fp16 starts to lose digits. So the loss is multiplied by a power
// of two, which is kept near the largest that overflows nothing (Micikevicius et al., 2018). Returns whether the step's
// gradient is not finite, and a smaller scale may mend that.
EFFNET_HOST_DEVICE bool adapt_loss_scale(UpdateState& state) {
  constexpr int kStepsToDouble = 200;
  const bool overflows = !std::isfinite(state.gradient_norm), shrinks = overflows && state.loss_scale > 1;
  state.steps_at_scale = overflows ? 0 : (state.steps_at_scale + 1) % kStepsToDouble;
  if (shrinks) state.loss_scale = fmaxf(state.loss_scale / 4, 1);
  if (!overflows && state.steps_at_scale == 0) state.loss_scale = fminf(2 * state.loss_scale, 0x1p24F);
  return shrinks;
}

// Once a step, before any weight.
EFFNET_HOST_DEVICE void begin_update(const UpdateRule& rule, UpdateState& state, double gradient_sum_of_squares) {
  const float unscale = rule.scales_loss ? 1 / state.loss_scale : 1;
  state.gradient_norm = static_cast<float>(std::sqrt(gradient_sum_of_squares)) * unscale;
  const bool blames_scale = rule.scales_loss && adapt_loss_scale(state);
  if (!std::isfinite(state.gradient_norm)) {
    ++(blames_scale ? state.skipped_steps : state.refused_steps);
    return;
  }
  ++state.steps;
  state.gradient_scale =
      unscale * (rule.max_gradient_norm > 0 ? fminf(1, rule.max_gradient_norm / (state.gradient_norm + 1e-6F)) : 1);
  if (rule.first_rate == 0) return;
  state.first_correction = -1 / expm1f(static_cast<float>(state.steps) * log1pf(-rule.first_rate));
  state.second_correction = -1 / expm1f(static_cast<float>(state.steps) * log1pf(-rule.second_rate));
}

// Then no rule is applied.
EFFNET_HOST_DEVICE bool is_refused(const UpdateState& state) { return !std::isfinite(state.gradient_norm); }

}  // namespace effnet::kernels
