#include "effnet/apps/study/training_step.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "effnet/apps/study/settings.h"

namespace effnet {
namespace {

// Reading results makes a GPU wait for the host, so it is done this seldom.
constexpr int kStepsBetweenReads = 50;

}  // namespace

TrainingStep::TrainingStep(Classifier& network, const Recipe& recipe, std::function<Batch()> staged,
                           Tensor class_weights)
    : network_(network),
      recipe_(recipe),
      staged_(std::move(staged)),
      class_weights_(std::move(class_weights)),
      optimizer_(optimizer_for(recipe, network)),
      graphs_(optimizer_->weights().device()) {
  const Device device = optimizer_->weights().device();
  outcome_ = Tensor::zeros({1 + int64_t{recipe.batch_size} * network.architecture().classes}, device);
  log_ = Tensor::zeros({device.is_host() ? 1 : kStepsBetweenReads, outcome_.size()}, device);
}

void TrainingStep::compute(int count, const BatchRole& role) {
  if (role.first) optimizer_->zero_grad();
  const Batch batch = staged_();
  const Tensor logits = network_(batch.images), loss = loss_for(recipe_, logits, batch.labels, class_weights_);
  outcome_.alias({}).copy_from(loss);
  outcome_.alias(logits.shape(), 1).copy_from(logits);
  loss.backward(Tensor::full({}, static_cast<float>(count) / static_cast<float>(role.images_in_update), loss.device()));
  if (role.last) optimizer_->step();
}

void TrainingStep::run(const std::vector<int>& labels, const BatchRole& role, Tally& tally) {
  const int count = static_cast<int>(labels.size());
  graphs_.run({count, role.images_in_update, role.first ? 1 : 0, role.last ? 1 : 0, network_.mode()},
              [&] { compute(count, role); });
  log_.alias(outcome_.shape(), static_cast<int64_t>(logged_.size()) * outcome_.size()).copy_from(outcome_);
  logged_.push_back(labels);
  if (static_cast<int64_t>(logged_.size()) == log_.size(0)) settle(tally);
}

void TrainingStep::settle(Tally& tally) {
  const std::vector<float> log = log_.values();
  const int classes = network_.architecture().classes;
  const float* outcome = log.data();
  for (const std::vector<int>& labels : logged_) {
    tally.loss += double{outcome[0]} * static_cast<double>(labels.size());
    tally.correct += count_correct(outcome + 1, classes, labels);
    tally.count += static_cast<int64_t>(labels.size());
    outcome += outcome_.size();
  }
  logged_.clear();
  if (std::isfinite(tally.loss) && optimizer_->status().refused_steps == 0) return;
  throw Error(
      std::string("training has diverged: the ") + (std::isfinite(tally.loss) ? "gradient" : "loss") +
      " is NaN or infinite. Any checkpoint is from before that. Start again with a lower --lr, or with --clip 1");
}

int64_t count_correct(const float* logits, int classes, const std::vector<int>& labels) {
  int64_t correct = 0;
  for (const int label : labels) {
    correct += std::max_element(logits, logits + classes) - logits == label ? 1 : 0;
    logits += classes;
  }
  return correct;
}

std::string batch_advice(Classifier& network, int image_size, int batch_size) {
  const Device device = network.parameters().at(0).device();
  const std::string problem = fmt::format("a batch of {} images of {} pixels does not fit in the memory of {}",
                                          batch_size, image_size, device.name());
  network.train();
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
    if (fitting >= 2) {
      return fmt::format("{}. Use --batch-size {}, and --accumulate {} to keep the size of an update", problem, fitting,
                         kernels::ceil_div(batch_size, fitting));
    }
  } catch (const OutOfMemory&) {
  }
  return problem + ", and nor does a batch of 2. Use a smaller --size or --model";
}

}  // namespace effnet
