// The losses of a classifier, as means over the batch. kernels/formulas/loss.h defines them.
#pragma once

#include "effnet/kernels/formulas/loss.h"
#include "effnet/layers/ops/ops.h"
#include "effnet/tensor/targets.h"

namespace effnet {

struct LossOptions {
  // The target is (1 - smoothing) times its value + smoothing / classes, so the logits need not run off to infinity.
  float smoothing = 0;
  Tensor class_weights;  // [classes], or not there
};

// logits is [batch][classes].
Tensor cross_entropy(const Tensor& logits, const Targets& targets, const LossOptions& options = {});
// Each class is a yes-or-no question of its own.
Tensor sigmoid_cross_entropy(const Tensor& logits, const Targets& targets, const LossOptions& options = {});
// Between the softmax of the logits and the target.
Tensor softmax_squared_error(const Tensor& logits, const Targets& targets, const LossOptions& options = {});
// Any of the three.
Tensor classification_loss(kernels::LossKind kind, const Tensor& input, const Targets& targets,
                           const LossOptions& options = {});

// For regression: both have the same shape.
Tensor mean_squared_error(const Tensor& prediction, const Tensor& target);

}  // namespace effnet
