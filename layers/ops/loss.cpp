#include "effnet/layers/ops/loss.h"

#include <fmt/core.h>

#include "effnet/kernels/platform/error.h"
#include "effnet/layers/ops/strides.h"

namespace effnet {
namespace {

void check_loss_inputs(const char* name, const Tensor& logits, const Tensor& labels, const LossOptions& options) {
  if (logits.rank() != 2 || labels.dtype() != DType::i32 || labels.shape() != Shape{logits.size(0)}) {
    throw Error(fmt::format("{}: logits of {} and labels of {} {} are not [batch, classes] and i32 [batch]", name,
                            to_string(logits.shape()), to_string(labels.dtype()), to_string(labels.shape())));
  }
  require_same_device(name, logits, labels);
  const int64_t classes = logits.size(1);
  if (options.class_weights) require_same_device(name, logits, options.class_weights);
  if (options.class_weights && options.class_weights.size() != classes) {
    throw Error(
        fmt::format("{}: there are {} class weights for {} classes", name, options.class_weights.size(), classes));
  }
  // Looking would make a GPU wait. There a wrong label gives a loss of NaN.
  for (int64_t row = 0; labels.device().is_host() && row < labels.size(); ++row) {
    const int32_t label = labels.view().as<int32_t>()[row];
    if (label < 0 || label >= classes)
      throw Error(fmt::format("{}: the label {} is not one of {} classes", name, label, classes));
  }
}

// The gradient costs next to nothing once the softmax is known, so the forward kernel computes both.
Tensor classification_loss(const char* name, kernels::LossKind kind, const Tensor& input, const Tensor& labels,
                           const LossOptions& options) {
  const Tensor logits = as_f32(input);
  check_loss_inputs(name, logits, labels, options);
  Tensor loss = Tensor::empty({}, logits.device()), logit_grad = Tensor::empty(logits.shape(), logits.device());
  logits.device().kernels().loss({.kind = kind,
                                  .rows = checked_int(logits.size(0)),
                                  .classes = checked_int(logits.size(1)),
                                  .smoothing = options.smoothing,
                                  .logits = logits.data(),
                                  .labels = labels.view().as<int32_t>(),
                                  .class_weights = options.class_weights ? options.class_weights.data() : nullptr,
                                  .loss = loss.mutable_data(),
                                  .logit_grad = logit_grad.mutable_data()});
  return record(name, loss, {logits}, [logit_grad](const Tensor& grad) { return Gradients{logit_grad * grad}; });
}

}  // namespace

Tensor cross_entropy(const Tensor& logits, const Tensor& labels, const LossOptions& options) {
  return classification_loss("cross_entropy", kernels::LossKind::cross_entropy, logits, labels, options);
}

Tensor sigmoid_cross_entropy(const Tensor& logits, const Tensor& labels, const LossOptions& options) {
  return classification_loss("sigmoid_cross_entropy", kernels::LossKind::sigmoid_cross_entropy, logits, labels,
                             options);
}

Tensor softmax_squared_error(const Tensor& logits, const Tensor& labels, const LossOptions& options) {
  return classification_loss("softmax_squared_error", kernels::LossKind::squared_error, logits, labels, options);
}

Tensor mean_squared_error(const Tensor& prediction, const Tensor& target) {
  if (prediction.shape() != target.shape()) {
    throw Error(fmt::format("mean_squared_error: the shapes {} and {} differ", to_string(prediction.shape()),
                            to_string(target.shape())));
  }
  const Tensor miss = prediction - target;
  return mean(miss * miss);
}

}  // namespace effnet
