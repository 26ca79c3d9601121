#include "effnet/apps/study/train/training_step.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "effnet/apps/study/card/machine.h"
#include "effnet/apps/study/cluster/replicas.h"
#include "effnet/layers/fused/fusion.h"
#include "effnet/layers/modules/batch_norm.h"
#include "effnet/layers/modules/batch_part.h"
#include "effnet/layers/ops/loss.h"

namespace effnet {
namespace {

// Reading results makes a GPU wait for the host, so it is done this seldom.
constexpr int kStepsBetweenReads = 50;

std::unique_ptr<Optimizer> optimizer_of_kind(const OptimizerSettings& settings, const std::vector<Tensor>& parameters) {
  const auto [kind, rate, momentum, nesterov, decay, clip, head_rate, first_rate] = settings;
  const AdamOptions adam{.learning_rate = rate, .weight_decay = decay, .max_gradient_norm = clip};
  RmsProp::Options rmsprop{
      .learning_rate = rate, .momentum = momentum, .weight_decay = decay, .max_gradient_norm = clip};
  switch (kind) {
    case OptimizerKind::adamw: return std::make_unique<AdamW>(parameters, adam);
    case OptimizerKind::adam: return std::make_unique<Adam>(parameters, adam);
    case OptimizerKind::sgd:
      return std::make_unique<Sgd>(parameters, Sgd::Options{rate, momentum, nesterov, decay, clip});
    case OptimizerKind::rmsprop: break;
    case OptimizerKind::rmsprop_tf:  // as EfficientNet was trained
      rmsprop.variant = RmsProp::Variant::tensorflow;
      rmsprop.alpha = 0.9;
      rmsprop.epsilon = 1e-3;
  }
  return std::make_unique<RmsProp>(parameters, rmsprop);
}

}  // namespace

void apply_freezing(const StepSettings& settings, Classifier& network) {
  network.backbone().freeze_first(settings.frozen_blocks);
  if (settings.freeze_backbone) network.backbone().freeze();
  for (BatchNorm* norm : network.backbone().find_all<BatchNorm>()) norm->freeze_statistics(settings.freeze_statistics);
}

std::unique_ptr<Optimizer> make_optimizer(const OptimizerSettings& settings, const Classifier& network) {
  std::unique_ptr<Optimizer> optimizer = optimizer_of_kind(settings, network.parameters());
  optimizer->scale_rate(network.head().parameters(), settings.head_rate);
  const std::vector<Module*> blocks = network.backbone().blocks();
  for (size_t i = 0; i + 1 < blocks.size(); ++i) {
    const double earliness = 1 - static_cast<double>(i) / static_cast<double>(blocks.size() - 1);
    optimizer->scale_rate(blocks[i]->parameters(), std::pow(settings.first_rate, earliness));
  }
  return optimizer;
}

LossFunction make_loss(const StepSettings& settings, const Tensor& class_weights) {
  return
      [kind = settings.loss, options = LossOptions{settings.smoothing, class_weights, settings.focus}](
          const Tensor& logits, const Targets& targets) { return classification_loss(kind, logits, targets, options); };
}

TrainingStep::TrainingStep(Classifier& network, Parts parts)
    : network_(network),
      parts_(std::move(parts)),
      sum_(parts_.replicas != nullptr ? parts_.replicas->gradient_sum(optimizer()) : nullptr),
      graphs_(optimizer().weights().device(),
              [this](bool condition) { return sum_ ? parts_.replicas->any(condition) : condition; }),
      starts_frozen_(!needs_grad(network.backbone().blocks().at(0)->parameters())) {
  const Device device = optimizer().weights().device();
  device_share_ = Tensor::zeros({}, device);
  // At the smallest batch sizes, the loader adds an image that would be left alone to another batch.
  outcome_ = Tensor::zeros({1 + (int64_t{parts_.batch_size} + 1) * network.architecture().classes}, device);
  log_ = Tensor::zeros({device.is_host() ? 1 : kStepsBetweenReads, outcome_.size()}, device);
}

TrainingStep::~TrainingStep() = default;

// A card that trains in bf16 still runs its frozen blocks on the folded kernels, in fp16.
bool TrainingStep::uses_fp16() {
  const Device device = device_share_.device();
  if (needs_loss_scale(device)) return optimizer().scales_loss();
  return starts_frozen_ && !has_left_fp16_ && !device.is_host() && fused_kernels(device) != nullptr;
}

Tensor TrainingStep::forward() {
  const Batch batch = parts_.staged();
  const Tensor logits = network_(batch.images);
  Tensor loss = parts_.loss(logits, batch.targets);
  outcome_.alias({}).copy_from(loss);
  outcome_.alias(logits.shape(), 1).copy_from(logits);
  return loss;
}

void TrainingStep::compute(bool has_images, const BatchRole& role) {
  if (role.first) optimizer().zero_grad();
  // A rank without images must know of the scale too, as it gets the others' gradients.
  Tensor loss;
  const Tensor loss_grad = optimizer().scaled([&] {
    if (has_images) loss = forward();
    return device_share_;
  });
  if (has_images && sum_ && role.last) {
    sum_->backward(loss, loss_grad);
  } else if (has_images) {
    loss.backward(loss_grad);
  }
  if (!role.last) return;
  if (sum_) sum_->finish();
  optimizer().step();
}

void TrainingStep::run(const Targets& targets, const BatchRole& role, Tally& tally) {
  const int count = targets.values ? static_cast<int>(targets.values.size(0)) : 0;
  const PartOfBatch part = role.part.value_or(PartOfBatch{0, count, static_cast<double>(count)});
  const float share = static_cast<float>(part.worth) / static_cast<float>(role.images_in_update);
  if (std::exchange(share_, share) != share) device_share_.upload(&share_);
  const BatchPart rows(part.first_row);
  const bool in_fp16 = uses_fp16();
  {
    // Once fp16 is given up, frozen blocks must not use it either.
    const Device device = device_share_.device();
    std::optional<ScopedMode> fp32;
    if (has_left_fp16_ || (!in_fp16 && needs_loss_scale(device))) {
      DeviceMode mode = device.mode();
      mode.precision = DeviceMode::Precision::fp32;
      fp32.emplace(device, mode);
    }
    graphs_.run({part.images_in_batch, role.image_size, role.first ? 1 : 0, role.last ? 1 : 0, network_.mode(),
                 in_fp16 ? 1 : 0},
                [&] { compute(count > 0, role); });
  }
  is_within_update_ = !role.last;
  log_.alias(outcome_.shape(), static_cast<int64_t>(logged_.size()) * outcome_.size()).copy_from(outcome_);
  logged_.push_back({targets, part.worth});
  // A network that does not fit fp16 mostly shows that at once, and should lose no more updates than it must.
  const bool is_urgent = in_fp16 && role.last && (!std::exchange(has_updated_, true) || overflows_fp16_);
  if (is_urgent || static_cast<int64_t>(logged_.size()) == log_.size(0)) settle(tally);
}

void TrainingStep::settle(Tally& tally) {
  const std::vector<float> log = log_.values();
  const float* outcome = log.data();
  for (const auto& [targets, worth] : logged_) {
    std::array sums{outcome[0] * worth, 0.0, 0.0};
    if (targets.values) {
      sums[1] = count_correct(outcome + 1, network_.architecture(), targets);
      sums[2] = static_cast<double>(targets.values.size(0));
    }
    if (sum_) parts_.replicas->sum(sums);
    outcome += outcome_.size();
    if (uses_fp16() && !std::isfinite(sums[0])) {
      overflows_fp16_ = true;
      continue;
    }
    tally.loss += sums[0];
    tally.correct += sums[1];
    tally.count += static_cast<int64_t>(sums[2]);
  }
  logged_.clear();
  const bool has_refused = optimizer().status().refused_steps > 0;
  if (uses_fp16()) {
    // No scale mends these. If the training has really diverged, it shows again in fp32.
    overflows_fp16_ |= has_refused;
    if (!overflows_fp16_ || is_within_update_) return;
    optimizer().set_loss_scale(0);
    has_left_fp16_ = true;
    Machine::monitor().note("This model's values overflow 16 bits, so training goes on in fp32, which is slower.");
    return;
  }
  if (std::isfinite(tally.loss) && !has_refused) return;
  throw Diverged(
      std::string("training has diverged: the ") + (std::isfinite(tally.loss) ? "gradient" : "loss") +
      " is NaN or infinite. Any checkpoint is from before that. Start again with a lower --lr, or with --clip 1");
}

TrainingStep::Parts fixed_batch(const StepSettings& settings, const Classifier& network, const Tensor& images,
                                const std::vector<int>& labels) {
  return {make_optimizer(settings.optimizer, network), make_loss(settings),
          [batch = Batch{images, Tensor::labels(labels, images.device())}] { return batch; },
          static_cast<int>(labels.size())};
}

double count_correct(const float* logits, const Architecture& architecture, const Targets& targets) {
  const int classes = architecture.classes;
  const bool has_findings = targets.is_dense() && architecture.output == Architecture::Output::independent;
  const kernels::Loss table = kernel_view(targets, classes);
  double correct = 0;
  for (int row = 0; row < table.rows; ++row, logits += classes) {
    if (!has_findings) {
      correct += table.target(row, static_cast<int>(std::max_element(logits, logits + classes) - logits));
      continue;
    }
    double right = 0, known = 0;
    for (int k = 0; k < classes; ++k) {
      right += table.known(row, k) * (logits[k] > 0 ? table.target(row, k) : 1 - table.target(row, k));
      known += table.known(row, k);
    }
    correct += known > 0 ? right / known : 1;
  }
  return correct;
}

std::string batch_advice(Classifier& network, int image_size, int batch_size, bool can_accumulate) {
  const Device device = network.parameters().at(0).device();
  const std::string problem = fmt::format("a batch of {} images of {} pixels does not fit in the memory of {}",
                                          batch_size, image_size, device.name());
  network.train();
  const ScaledGradients as_in_training;
  const auto peak_at = [&](int batch) {
    device.release_unused_memory();
    sum(network(Tensor::zeros({batch, image_size, image_size, 3}, device))).backward();
    return static_cast<double>(device.memory().peak - device.memory().in_use);
  };
  try {
    const double an_image = peak_at(2) / 2;
    device.release_unused_memory();
    // The optimizer and a checkpoint take a few copies of the weights; gaps and scratch memory take a share of the
    // rest.
    const double room =
        0.7 * (static_cast<double>(device.available_bytes()) - 24.0 * static_cast<double>(network.parameter_count()));
    const int fitting = static_cast<int>(std::min(room / an_image, batch_size - 1.0));
    if (fitting >= 2 && !can_accumulate) return fmt::format("{}. Use --batch-size {}", problem, fitting);
    if (fitting >= 2) {
      return fmt::format("{}. Use --batch-size {}, and --accumulate {} to keep the size of an update", problem, fitting,
                         kernels::ceil_div(batch_size, fitting));
    }
  } catch (const OutOfMemory&) {
  }
  return problem + ", and nor does a batch of 2. Use a smaller --size or --model";
}

}  // namespace effnet
