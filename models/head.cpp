#include "effnet/models/head.h"

#include <fmt/core.h>

#include "effnet/kernels/platform/error.h"
#include "effnet/layers/modules/batch_norm.h"
#include "effnet/layers/modules/dropout.h"
#include "effnet/layers/ops/pool.h"

namespace effnet {
namespace {

int pooled_width(const Head::Options& options) {
  if (options.config.pooling != HeadConfig::Pooling::window) return options.channels;
  const int side = options.map_size / options.config.window;
  if (side == 0) {
    throw UsageError(
        fmt::format("the head pools windows of {0} x {0}, but the feature maps are only {1} x {1}. Choose "
                    "a larger input size or another pooling",
                    options.config.window, options.map_size));
  }
  return side * side * options.channels;
}

}  // namespace

Head::Head(const Options& options) : options_(options) {
  int width = pooled_width(options);
  for (size_t i = 0; i < options_.config.hidden.size(); ++i) {
    layers_->append(Linear({.in = width, .out = options_.config.hidden[i]}), fmt::format("{}.dense", i));
    width = options_.config.hidden[i];
    finish_layer(fmt::format("{}.", i), width);
  }
  if (options_.config.hidden.empty()) finish_layer("", width);
  // Random logits would send large, meaningless gradients into a trained backbone during the first steps.
  classifier_ = add(options.classifier_name, Linear({.in = width, .out = options.classes, .start_at_zero = true}));
}

void Head::finish_layer(const std::string& prefix, int width) {
  if (options_.config.batch_norm) layers_->append(BatchNorm({.channels = width}), prefix + "norm");
  if (options_.config.batch_norm || !options_.config.hidden.empty()) {
    layers_->append(Lambda(options_.config.activation == HeadConfig::Activation::relu ? relu : silu),
                    prefix + "activation");
  }
  layers_->append(Dropout(options_.config.dropout), prefix + "dropout");
}

void Head::shift_logits(const Tensor& shifts) {
  Tensor bias = classifier_->parameters().back();
  bias.copy_from(bias.detach() + shifts.to(bias.device()));
}

Head Head::frozen_twin() const {
  const SkipInitialization unset;
  Head twin(options_);
  const std::vector<Parameter> own = tensors();
  std::vector<Parameter> shared = twin.tensors();
  for (size_t i = 0; i < own.size(); ++i) shared[i].tensor.rebind(own[i].tensor);
  twin.freeze();
  return twin;
}

Tensor Head::pool(const Tensor& maps) const {
  const HeadConfig& config = options_.config;
  if (config.pooling == HeadConfig::Pooling::average) return global_average_pool(maps);
  if (config.pooling == HeadConfig::Pooling::max) return global_max_pool(maps);
  return flatten(average_pool(maps, {.kernel = config.window, .stride = config.window, .padding = Padding::none}));
}

}  // namespace effnet
