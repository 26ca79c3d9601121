#include "effnet/apps/study/card/card_check.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>
#include <utility>

#include "effnet/apps/study/card/specimen.h"
#include "effnet/apps/study/infer/inference_step.h"
#include "effnet/apps/study/stopwatch.h"
#include "effnet/apps/study/train/training_step.h"
#include "effnet/kernels/platform/error.h"
#include "effnet/layers/fused/fusion.h"
#include "effnet/layers/modules/batch_norm.h"
#include "effnet/models/weights/description.h"

namespace effnet {
namespace {

using Values = std::vector<float>;
using NamedValues = std::map<std::string, Values>;

// ---- Comparing

// A few wrong values stand out by the largest difference. But gradients jump where rounding takes a value across ReLU's
// corner, so they are judged by the 2-norm.
enum class Measure : uint8_t { largest, two_norm };

// As a share of `exact`. NaN if either holds one.
double difference(const Values& actual, const Values& exact, Measure measure) {
  double apart = 0, size = 1e-60;
  for (size_t i = 0; i < exact.size(); ++i) {
    const double miss = std::pow(double{actual[i]} - exact[i], 2), value = std::pow(double{exact[i]}, 2);
    if (std::isnan(miss)) return miss;
    apart = measure == Measure::largest ? std::max(apart, miss) : apart + miss;
    size = measure == Measure::largest ? std::max(size, value) : size + value;
  }
  return std::sqrt(apart / size);
}

// A card rounds several activations and gradients for each layer's weights, and small layers' errors scatter.
constexpr double kRoundingsAllowed = 8;

// `rough` is `exact` from rounded weights. Among a few values that may change nothing by chance, so `least` is allowed
// in any case.
Comparison compare(const std::string& what, const Values& actual, const Values& exact, const Values& rough,
                   double least, Measure measure = Measure::largest) {
  return {what, difference(actual, exact, measure), least + kRoundingsAllowed * difference(rough, exact, measure)};
}

// Each layer is allowed at least as much as the median one.
Comparison closest_to_failing(const std::string& what, const NamedValues& actual, const NamedValues& exact,
                              const NamedValues& rough, double least) {
  std::vector<Comparison> layers;
  for (const auto& [name, values] : exact) {
    layers.push_back(
        compare(fmt::format("{} {}", what, name), actual.at(name), values, rough.at(name), least, Measure::two_norm));
    if (std::isnan(layers.back().difference)) return layers.back();
  }
  std::ranges::sort(layers, {}, &Comparison::allowed);
  const double median = layers.at(layers.size() / 2).allowed;
  for (Comparison& layer : layers) layer.allowed = std::max(layer.allowed, median);
  return std::ranges::max(layers, {}, [](const Comparison& layer) { return layer.difference / layer.allowed; });
}

// ---- The batch

// Batch norm gives nothing but rounding errors as gradients if a channel has only a few different values.
constexpr int kFewestValues = 8, kEnoughValues = 32, kMostImages = 16;

struct Repeats {
  int pixels;           // of the smallest feature map
  int fewest_an_image;  // values that it gives a channel of any norm
  int enough;           // different images, for all the norms
  int different;        // different images in the batch

  explicit Repeats(const CardJob& job) {
    const int side = unset_network(job.architecture)->backbone().map_size(job.size), batch = job.batch;
    pixels = side * side;
    fewest_an_image = job.architecture.head.batch_norm ? 1 : pixels;
    enough = std::clamp(kernels::ceil_div(kEnoughValues, fewest_an_image), 2, kMostImages);
    different = job.kind == CardJob::Kind::training ? 1 : std::min(enough, batch);
    // In training each must come equally often.
    for (int count = 2; count <= kMostImages && different < std::min(enough, batch); ++count) {
      if (batch % count == 0) different = count;
    }
  }

  // Shuffled, so that a kernel which takes one row for another is unlikely to find the same image there.
  std::vector<int> numbers(int batch) const {
    std::vector<int> all(batch);
    for (int row = 0; row < batch; ++row) all[row] = row % different;
    Random(1).shuffle(all);
    return all;
  }
};

// ---- The two kinds of job. Every step() gives the same results(), even after spoil_results().

class Inference {
 public:
  Inference(const CardJob& job, std::unique_ptr<Classifier> network, Tensor images)
      : network_(std::move(network)),
        images_(std::move(images)),
        inference_(*network_, images_.device(), {.features = job.kind == CardJob::Kind::features}) {}

  void step() { outputs_ = inference_.queue(images_); }
  Values results() const { return outputs_.values(); }
  void spoil_results() { outputs_.zero(); }

 private:
  std::unique_ptr<Classifier> network_;
  Tensor images_, outputs_;
  InferenceStep inference_;
};

class Training {
 public:
  Training(const CardJob& job, const Repeats& repeats, const Specimen& specimen, int batch, Device device,
           DType rounding = DType::f32)
      : network_(specimen.network(device, rounding)), labels_(repeats.numbers(batch)) {
    const Tensor images = specimen.images(labels_, device);
    for (int& label : labels_) label %= job.architecture.classes;
    StepSettings freezing = job.step;
    freezing.freeze_statistics |= repeats.different * repeats.pixels < kFewestValues;
    apply_freezing(freezing, *network_);
    for (BatchNorm* norm : network_->head().find_all<BatchNorm>())
      norm->freeze_statistics(repeats.different < kFewestValues);
    step_.emplace(*network_, fixed_batch(job.step, *network_, images, labels_));
    optimizer().set_learning_rate(0);
  }

  void step() {
    optimizer().weights().device().seed(1);
    step_->run(labels_, {static_cast<int>(labels_.size())}, tally_);
    is_scaled_ = optimizer().scales_loss();
  }
  Values results() {
    unscale_gradients();
    return optimizer().gradients().values();
  }
  void spoil_results() { optimizer().zero_grad(); }
  Optimizer& optimizer() { return step_->optimizer(); }

  Values mean_loss() {
    step_->settle(tally_);
    return {static_cast<float>(tally_.loss / static_cast<double>(tally_.count))};
  }

  // A layer's tensors count as one, since some alone, such as a bias before a norm, have no gradient to speak of.
  NamedValues by_layer(bool statistics) {
    unscale_gradients();
    NamedValues layers;
    for (const Parameter& parameter : network_->tensors()) {
      if (statistics ? !parameter.is_buffer : !parameter.tensor.requires_grad()) continue;
      const Values values = (statistics ? parameter.tensor : parameter.tensor.grad()).values();
      Values& layer = layers[parameter.name.substr(0, parameter.name.rfind('.'))];
      layer.insert(layer.end(), values.begin(), values.end());
    }
    return layers;
  }

 private:
  void unscale_gradients() {
    Tensor all = optimizer().gradients();
    if (std::exchange(is_scaled_, false)) all.copy_from(all * (1 / optimizer().status().loss_scale));
  }

  std::unique_ptr<Classifier> network_;
  std::vector<int> labels_;
  std::optional<TrainingStep> step_;
  Tally tally_;
  bool is_scaled_ = false;
};

// ---- The check

class Check {
 public:
  Check(Device device, const CardJob& job, uint64_t seed, Findings& findings)
      : device_(device), job_(job), seed_(seed), findings_(findings) {}

  void inference(double seconds) {
    const std::vector<int> numbers = repeats_.numbers(job_.batch);
    const std::string outputs = job_.kind == CardJob::Kind::logits ? "the logits" : "the features";
    Inference run(job_, specimen_.network(device_), specimen_.images(numbers, device_));
    step_plainly(run);
    add(compare(outputs, run.results(), inferred_on_cpu(numbers, DType::f32), inferred_on_cpu(numbers, DType::f16),
                0.01));
    repeat(run, outputs);
    time(run, seconds);
  }

  void training(double seconds) {
    const std::unique_ptr<Training> first_step = trained_on_card();
    Training& run = *first_step;
    const Values loss = run.mean_loss();
    const bool in_bf16 = fused_kernels(device_) != nullptr && fused_kernels(device_)->activation_type() == DType::bf16;
    const double least = in_bf16 ? 0.04 : 0.01;
    const auto exact = trained_on_cpu(DType::f32), rough = trained_on_cpu(in_bf16 ? DType::bf16 : DType::f16);
    add(compare("the loss", loss, exact->mean_loss(), rough->mean_loss(), least));
    // A running variance is corrected for the number of values, which the repeats raise.
    const double correction = 1.0 / (std::max(repeats_.different * repeats_.fewest_an_image, kFewestValues) - 1);
    add(closest_to_failing("the running statistics of", run.by_layer(true), exact->by_layer(true),
                           rough->by_layer(true), least + correction));
    add(closest_to_failing("the gradient of", run.by_layer(false), exact->by_layer(false), rough->by_layer(false),
                           least));
    const int more_steps = repeat(run, "the gradient");
    compare_update(run.optimizer(), Training(job_, repeats_, specimen_, repeats_.different, Device::cpu()).optimizer(),
                   1 + more_steps);
    time(run, seconds);
  }

 private:
  void add(const Comparison& comparison) { findings_.comparisons.push_back(comparison); }
  bool has_failed() const { return !findings_.problem().empty(); }

  Values inferred_on_cpu(const std::vector<int>& numbers, DType rounding) const {
    const Fusion twins_for_the_cpu(Device::cpu(), !device_.is_host());
    std::vector<int> each(repeats_.different);
    std::iota(each.begin(), each.end(), 0);
    Inference few(job_, specimen_.network(Device::cpu(), rounding), specimen_.images(each, Device::cpu()));
    few.step();
    const Values rows = few.results();
    const ptrdiff_t width = std::ssize(rows) / repeats_.different;
    Values all;
    for (const int number : numbers)
      all.insert(all.end(), rows.begin() + number * width, rows.begin() + (number + 1) * width);
    return all;
  }

  // After one step. If that overflows at the first loss scale, it starts anew with the lower one, as a job would go on.
  std::unique_ptr<Training> trained_on_card() const {
    for (std::optional<float> scale;;) {
      auto run = std::make_unique<Training>(job_, repeats_, specimen_, job_.batch, device_);
      if (scale) run->optimizer().set_loss_scale(*scale);
      step_plainly(*run);
      const kernels::UpdateState status = run->optimizer().status();
      if (status.loss_scale == 0) throw Diverged("no loss scale keeps the step finite");
      if (status.skipped_steps == 0) return run;
      scale = status.loss_scale;
    }
  }

  std::unique_ptr<Training> trained_on_cpu(DType rounding) const {
    const Fusion twins_for_the_cpu(Device::cpu(), !device_.is_host());
    auto few = std::make_unique<Training>(job_, repeats_, specimen_, repeats_.different, Device::cpu(), rounding);
    few->step();
    return few;
  }

  // One kernel after another.
  template <class Run>
  void step_plainly(Run& run) const {
    DeviceMode mode = device_.mode();
    mode.graphs = mode.overlaps = false;
    const ScopedMode plain(device_, mode);
    run.step();
  }

  // In the device's own mode, whose first step is never a replay. Returns the number of steps.
  template <class Run>
  int repeat(Run& run, const std::string& results) {
    const DeviceMode mode = device_.mode();
    const int steps = device_.is_host() || has_failed() ? 0 : (mode.graphs ? 2 : (mode.overlaps ? 1 : 0));
    const Values plain = run.results();
    for (int step = 0; step < steps; ++step) {
      run.spoil_results();
      run.step();
      const char* const how =
          step > 0 ? " from a graph" : (mode.overlaps ? " with overlapping launches" : " of a second run");
      add({results + how, difference(run.results(), plain, Measure::largest), 0});
    }
    return steps;
  }

  // The steps so far had a rate of 0, and only filled the running averages. The CPU's get the same gradients.
  void compare_update(Optimizer& actual, Optimizer& expected, int steps_so_far) {
    constexpr float kRate = 0.1F;
    expected.gradients().copy_from(actual.gradients());
    expected.set_learning_rate(0);
    for (int step = 0; step < steps_so_far; ++step) expected.step();
    const Tensor before = expected.weights().clone();
    const auto update_of = [&](Optimizer& optimizer) {
      optimizer.set_learning_rate(kRate);
      optimizer.step();
      optimizer.set_learning_rate(0);
      return (optimizer.weights().to(Device::cpu()) - before).values();
    };
    const Values exact = update_of(expected);
    add(compare("the update of the weights", update_of(actual), exact, exact, 0.01));
  }

  template <class Run>
  void time(Run& run, double seconds) {
    findings_.seconds = since_start_.seconds();
    if (seconds <= 0 || has_failed()) return;
    const Stopwatch stopwatch;
    int steps = 0;
    for (; stopwatch.seconds() < seconds; ++steps) {
      run.step();
      device_.synchronize();
    }
    findings_.step_ms = 1e3 * stopwatch.seconds() / std::max(steps, 1);
  }

  Device device_;
  const CardJob& job_;
  uint64_t seed_;
  Findings& findings_;
  Stopwatch since_start_;
  Repeats repeats_{job_};
  Specimen specimen_{job_.architecture, job_.size, std::max(repeats_.enough, repeats_.different), seed_};
};

Findings check_with_seed(Device device, const CardJob& job, uint64_t seed, double seconds) {
  const Watch nobody(nullptr);
  Findings findings;
  Check check(device, job, seed, findings);
  try {
    job.kind == CardJob::Kind::training ? check.training(seconds) : check.inference(seconds);
  } catch (const OutOfMemory&) {
    throw;
  } catch (const Diverged&) {
    findings.error = "the loss or the gradient came out as NaN or infinite";
  } catch (const Error& error) {
    findings.error = error.what();
  }
  return findings;
}

}  // namespace

CardJob CardJob::inference(Kind kind, const Architecture& architecture, int size, int batch) {
  CardJob job{kind, architecture, size, batch};
  job.architecture.head.dropout = job.architecture.stochastic_depth = 0;
  return job;
}

CardJob CardJob::training(const Architecture& architecture, int size, int batch, StepSettings step) {
  // These numbers choose no kernel, so one check serves them all.
  step.optimizer = {step.optimizer.kind, 1e-3, 0.9, step.optimizer.nesterov, 0.01, step.optimizer.clip > 0 ? 1.0 : 0.0};
  step.smoothing = 0.1F;
  CardJob job{Kind::training, architecture, size, batch, step};
  // The kernels of dropout still run, but treat all repeats of an image alike.
  for (float* rate : {&job.architecture.head.dropout, &job.architecture.stochastic_depth})
    *rate = *rate > 0 ? 1e-9F : 0;
  return job;
}

std::string CardJob::name() const {
  return fmt::format("{} {} on a batch of {} at {} pixels", kind == Kind::training ? "training" : "running",
                     architecture.backbone, batch, size);
}

std::string CardJob::key() const {
  ModelDescription network{architecture, {}, {.size = architecture.size}};
  for (int i = 0; i < architecture.classes; ++i) network.classes.push_back(std::to_string(i));
  std::string text =
      fmt::format("{} {} {} {} {} {} {} {} {} {} {}", static_cast<int>(kind), size, batch, static_cast<int>(step.loss),
                  static_cast<int>(step.optimizer.kind), step.optimizer.nesterov, step.optimizer.clip,
                  step.freeze_backbone, step.freeze_statistics, step.frozen_blocks, step.focus > 0);
  for (const auto& [name, value] : to_metadata(network)) text += value;
  return text;
}

std::string Findings::problem() const {
  const auto failed = std::ranges::find_if_not(comparisons, &Comparison::passed);
  if (failed == comparisons.end()) return error;
  if (!std::isfinite(failed->difference)) return failed->what + " came out as NaN or infinite";
  if (failed->allowed == 0) return failed->what + " had other bits than from plain launches";
  return fmt::format("{} differed from the CPU's by {:.0f}%, where rounding explains {:.0f}%", failed->what,
                     100 * failed->difference, 100 * failed->allowed);
}

// By chance a layer of a few weights may have next to no gradient, so that rounding looks large. That does not happen
// twice.
Findings check_card(Device device, const CardJob& job, double seconds) {
  const Findings first = check_with_seed(device, job, 1, seconds);
  const auto is_beyond_doubt = [](const Comparison& one) {
    return !one.passed() && (one.allowed == 0 || !std::isfinite(one.difference));
  };
  const bool is_settled =
      first.problem().empty() || !first.error.empty() || std::ranges::any_of(first.comparisons, is_beyond_doubt);
  return is_settled ? first : check_with_seed(device, job, 2, seconds);
}

}  // namespace effnet
