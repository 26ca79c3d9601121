#include "effnet/models/head.h"

#include <fmt/core.h>

#include <cmath>

#include "effnet/kernels/platform/error.h"
#include "effnet/layers/modules/batch_norm.h"
#include "effnet/layers/modules/dropout.h"
#include "effnet/layers/ops/pool.h"
#include "effnet/tensor/random.h"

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

// A dense layer's weights and biases are drawn uniformly between minus and plus these.
struct DrawLimits {
  float weight, bias = 0;
};

DrawLimits draw_limits(HeadStart kind, const Linear& layer, bool is_last) {
  const auto outputs = static_cast<float>(layer.weight().size(0)), inputs = static_cast<float>(layer.weight().size(1));
  // As torch.nn.Linear does.
  if (kind == HeadStart::pytorch) return {.weight = 1 / std::sqrt(inputs), .bias = 1 / std::sqrt(inputs)};
  // Glorot and Bengio's rule, as keras.layers.Dense has it.
  const float glorot = std::sqrt(6 / (inputs + outputs));
  constexpr float kQuietShare = 0.3F;
  return {.weight = kind == HeadStart::automatic && is_last ? kQuietShare * glorot : glorot};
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

// Random logits send large, meaningless gradients into a trained backbone, so on the pooled features `automatic` starts
// at zero. But a zero layer passes no gradient back, and narrow hidden layers before it can stay stuck for hundreds of
// steps. So after hidden layers it is drawn, with small weights.
void Head::start(HeadStart kind, uint64_t seed) {
  if (kind == HeadStart::zero || (kind == HeadStart::automatic && options_.config.hidden.empty())) return;
  constexpr uint64_t kStream = 0x68656164;  // "head": not a stream that splits or epochs draw from the same seed
  Random random = Random(seed).fork(kStream);
  const auto draw = [&](Tensor values, float limit) {
    values.copy_from(Tensor::uniform(values.shape(), random, -limit, limit));
  };
  for (const Linear* layer : find_all<Linear>()) {
    const DrawLimits limits = draw_limits(kind, *layer, layer == classifier_.get());
    draw(layer->weight(), limits.weight);
    draw(layer->bias(), limits.bias);
  }
}

void Head::shift_logits(const Tensor& shifts) {
  Tensor bias = classifier_->parameters().back();
  bias.copy_from(bias.detach() + shifts.to(bias.device()));
}

void Head::scale_logits(float factor) {
  for (Tensor& parameter : classifier_->parameters()) parameter.copy_from(parameter.detach() * factor);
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
  const Sliding windows{.kernel = config.window, .stride = config.window, .padding = Padding::none};
  return flatten(as_f32(average_pool(maps, windows)));
}

}  // namespace effnet
