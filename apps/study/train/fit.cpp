#include "effnet/apps/study/train/fit.h"

#include <fmt/core.h>

#include <algorithm>
#include <set>
#include <utility>

#include "effnet/apps/study/card/second_opinion.h"
#include "effnet/apps/study/cluster/replicas.h"
#include "effnet/apps/study/infer/inference_step.h"
#include "effnet/apps/study/metrics/curves.h"
#include "effnet/apps/study/stopwatch.h"
#include "effnet/apps/study/train/balance.h"
#include "effnet/apps/study/train/calibration.h"
#include "effnet/apps/study/train/snapshot.h"
#include "effnet/layers/modules/batch_norm.h"
#include "effnet/layers/modules/batch_part.h"
#include "effnet/layers/ops/loss.h"
#include "effnet/optim/schedule.h"
#include "effnet/optim/weight_average.h"

namespace effnet {
namespace {

// Over the findings that some images have and others lack.
double mean_roc_area(const Tensor& logits, const Targets& findings) {
  const int classes = static_cast<int>(logits.size(1));
  const kernels::Loss table = kernel_view(findings, classes);
  const Tensor probabilities = sigmoid(logits);
  metrics::Scoresheet sheet{std::vector<std::string>(classes)};
  for (int row = 0; row < table.rows; ++row) {
    metrics::Case known{.image = row};
    for (int k = 0; k < classes; ++k)
      known.targets.push_back(table.known(row, k) > 0 ? std::optional(table.target(row, k) > 0.5F) : std::nullopt);
    sheet.add(known, {probabilities.data() + int64_t{row} * classes, static_cast<size_t>(classes)});
  }
  double sum = 0, count = 0;
  for (int k = 0; k < classes; ++k) {
    if (const double area = metrics::Ranking(sheet, k).areas().roc; metrics::is_defined(area)) sum += area, ++count;
  }
  return sum / count;
}

LoaderOptions with_classes(LoaderOptions options, const Classifier& network) {
  options.classes = network.architecture().classes;
  return options;
}

// One cycle of the schedule: the first, or an extension.
class Fitting {
 public:
  Fitting(Model& model, const FitData& data, const FitOptions& options, Monitor& monitor,
          std::filesystem::path checkpoint, FitState start)
      : model_(model),
        network_(*model.network),
        data_(data),
        options_(options),
        monitor_(monitor),
        checkpoint_(std::move(checkpoint)),
        device_(data.cache.device()),
        loader_(data.cache, data.train, model.preprocessing, with_classes(options.loader, network_)),
        inference_(network_, device_, {.most_images = options.loader.batch_size}),
        updates_an_epoch_(kernels::ceil_div(loader_.batch_count(), options.accumulate)),
        state_(std::move(start)) {
    network_.to(device_);
    state_.ranks = replicas_.count();
    balance();
    monitor_.set_training(true);
    for (BatchNorm* norm : norms_) norm->follow_momentum(device_momentum_);
  }
  ~Fitting() {
    for (BatchNorm* norm : norms_) norm->follow_momentum({});
    monitor_.set_training(false);
  }
  Fitting(const Fitting&) = delete;
  Fitting& operator=(const Fitting&) = delete;

  FitState run() {
    replicas_.trust_cards(device_, card_jobs(), monitor_);
    start_head();
    if (!device_.is_host()) reserve_memory();
    if (state_.extension > 0) best_.take();
    if (!checkpoint_.empty() && replicas_.any(std::filesystem::exists(checkpoint_))) resume();
    while (state_.epoch() < last_epoch() && !stops_early()) {
      if (!step_ || backbone_frozen_ != freezes_now()) begin_phase();
      try {
        train_epoch();
      } catch (const Diverged&) {
        blame_card();
        throw;
      }
      finish_epoch();
    }
    best_.restore();
    const bool calibrates = options_.calibrates && !data_.validation.empty();
    if (calibrates && !best_logits_) best_logits_ = validation_logits();  // that epoch was before a stop
    if (margins_) network_.head().shift_logits(margins_);
    if (calibrates) calibrate();
    network_.backbone().freeze(false);
    network_.eval();
    state_.seconds += since_saving_.seconds();
    return state_;
  }

 private:
  int classes() const { return network_.architecture().classes; }
  int last_epoch() const {
    return state_.extension > 0 ? options_.extend_to.at(state_.extension - 1) : options_.epochs;
  }
  int size_now() const { return size_in_epoch(options_, model_.preprocessing.size, state_.epoch()); }

  // For what the end of an epoch keeps. Taken only then, it would lie in the step's graph, which would be captured
  // again.
  void reserve_memory() {
    best_.reserve();
    if (options_.average > 0) latest_.reserve();
    const int size = model_.preprocessing.size;
    const int64_t rows =
        std::min<int64_t>(inference_.batch_rows(size), std::ssize(replicas_.share_of(data_.validation)));
    if (rows > 0) inference_.input({rows, size, size, 3});
  }

  // A weight of w for a finding multiplies the odds that the network gives it by w. That is taken back in the end.
  void balance() {
    if (!data_.findings.values) {
      if (options_.weighs_classes) class_weights_ = balancing_weights(data_.train, classes());
      if (options_.gives_margins) margins_ = class_margins(data_.train, classes());
    } else if (options_.weighs_classes) {
      class_weights_ = odds_against(targets_of(data_.train, data_.findings));
      margins_ = -log(class_weights_);
    }
  }

  // A new head for findings starts at how common they are. A trained head has its margins, which would grow from run to
  // run.
  void start_head() {
    if (const float temperature = std::exchange(model_.temperature, 1); temperature != 1)
      network_.head().scale_logits(temperature);
    const bool is_trained = model_.kept_head || state_.extension > 0;
    const bool knows_odds = data_.findings.values && !is_trained;
    if (knows_odds) network_.head().shift_logits(-log(odds_against(targets_of(data_.train, data_.findings))));
    if (margins_ && (is_trained || knows_odds)) network_.head().shift_logits(-margins_);
  }

  StepSettings step_in(int epoch) const {
    StepSettings step = options_.step;
    step.freeze_backbone |= epoch < options_.freeze_epochs;
    return step;
  }

  std::vector<CardJob> card_jobs() const {
    std::set<int, std::greater<>> sizes;
    for (int batch = 0; batch < loader_.batch_count(); ++batch) sizes.insert(loader_.part_size(batch));
    sizes.erase(0);
    const int size = model_.preprocessing.size;
    std::vector<CardJob> jobs = inference_.jobs(size, static_cast<int>(replicas_.share_of(data_.validation).size()));
    std::set<std::pair<bool, int>> phases;
    for (int epoch = state_.epoch(); epoch < last_epoch(); ++epoch) {
      const int side = size_in_epoch(options_, size, epoch);
      if (!phases.emplace(step_in(epoch).freeze_backbone, side).second) continue;
      for (const int batch : sizes)
        jobs.push_back(CardJob::training(network_.architecture(), side, batch, step_in(epoch)));
    }
    return jobs;
  }

  // A step whose gradient is not finite changes no weight. So if the weights have diverged, they show it on the CPU
  // too.
  void blame_card() {
    constexpr int64_t kImages = 8;
    if (device_.is_host() || loader_.examples().empty()) return;
    const Tensor images = loader_.images();
    if (SecondOpinion(network_, slice(images, 0, 0, std::min(kImages, images.size(0)))).may_overflow()) return;
    throw CardFault(unexplained_nan(device_, "the loss or its gradient"));
  }

  bool freezes_now() const { return step_in(state_.epoch()).freeze_backbone; }

  bool stops_early() const {
    const int best = state_.best_epoch();
    const int patient_until = std::max({best, options_.freeze_epochs, state_.first_epoch});
    return options_.early_stopping > 0 && best > 0 && state_.epoch() - patient_until >= options_.early_stopping;
  }

  // Thawing the backbone changes what the optimizer holds, so each phase has its own.
  void begin_phase() {
    backbone_frozen_ = freezes_now();
    apply_freezing(step_in(state_.epoch()), network_);
    step_.emplace(
        network_,
        TrainingStep::Parts{.optimizer = make_optimizer(options_.step.optimizer, network_),
                            .loss = make_loss(options_.step, class_weights_ ? class_weights_.to(device_) : Tensor()),
                            .staged =
                                [this] {
                                  return Batch{loader_.images(), loader_.targets()};
                                },
                            .batch_size = options_.loader.batch_size,
                            .replicas = &replicas_});
    if (options_.average > 0) average_.emplace(step_->optimizer(), options_.average);
  }

  int64_t update_number() const {
    return int64_t{state_.epoch() - state_.first_epoch} * updates_an_epoch_ + state_.batch / options_.accumulate;
  }

  double learning_rate() const {
    const auto [kind, warmup, floor, patience, factor] = options_.schedule;
    const double peak = options_.step.optimizer.rate;
    const int64_t total = int64_t{last_epoch() - state_.first_epoch} * updates_an_epoch_;
    switch (kind) {
      case ScheduleKind::constant: return peak;
      case ScheduleKind::cosine:
        return WarmupCosine{peak, floor, std::llround(warmup * static_cast<double>(total)), total}.rate(
            update_number());
      case ScheduleKind::plateau: break;
    }
    ReduceOnPlateau plateau{peak, factor, floor, patience};
    for (const metrics::Epoch& epoch : std::span(state_.history).subspan(state_.first_epoch))
      plateau.observe(data_.validation.empty() ? epoch.train_loss : epoch.validation_loss);
    return plateau.rate;
  }

  // A momentum of 0.1 would leave ImageNet's statistics in the running averages for dozens of steps, which may be all
  // that a small set gets. So each epoch starts them afresh, as the plain mean of its first batches.
  void stage(int batch) {
    constexpr int kPlainMeanBatches = 10;
    const float momentum = 1.F / static_cast<float>(std::min(batch + 1, kPlainMeanBatches));
    if (std::exchange(momentum_, momentum) != momentum) device_momentum_.upload(&momentum);
    device_.seed(Random(options_.loader.seed).fork(state_.epoch()).fork(batch).bits());
    loader_.stage(state_.epoch(), batch, size_now());
  }

  void train_epoch() {
    network_.train();
    const int batches = loader_.batch_count();
    while (state_.batch < batches) {
      const int first = state_.batch, end = std::min(first + options_.accumulate, batches);
      int images = 0;
      for (int batch = first; batch < end; ++batch) images += loader_.batch_size(batch);
      step_->optimizer().set_learning_rate(static_cast<float>(learning_rate()));
      for (int batch = first; batch < end; ++batch) {
        stage(batch);
        const BatchRole role{images, batch == first, batch + 1 == end,
                             staged_part(loader_, options_.step.loss, classes(), class_weights_), loader_.size()};
        step_->run(loader_.host_targets(), role, state_.tally);
      }
      if (average_) average_->update(update_number());
      state_.batch = end;

      const int64_t an_epoch = loader_.example_count();
      monitor_.progress({"training", "images"}, state_.epoch() * an_epoch + an_epoch * end / batches,
                        last_epoch() * an_epoch);
      save_if_due();
    }
    step_->settle(state_.tally);
  }

  // Puts the averaged weights into the network, with statistics of their own.
  void use_average() {
    constexpr int kBatches = 8;
    step_->optimizer().weights().copy_from(average_->values());
    const NoGrad no_grad;
    for (int batch = 0; batch < std::min(kBatches, loader_.batch_count()); ++batch) {
      stage(batch);
      const BatchPart rows(loader_.first_row());
      if (!loader_.examples().empty()) network_(loader_.images());
    }
  }

  Tensor validation_logits() {
    return replicas_.logits(inference_, data_.cache, data_.validation, model_.preprocessing);
  }

  void calibrate() {
    const Tensor logits = margins_ ? best_logits_ + margins_ : best_logits_;
    model_.temperature = fit_temperature(network_, logits, targets_of(data_.validation, data_.findings));
    network_.head().scale_logits(1 / model_.temperature);
  }

  void judge(const Tensor& logits, metrics::Epoch& record) const {
    const Targets targets = targets_of(data_.validation, data_.findings);
    record.validation_loss = make_loss(options_.step, class_weights_)(logits, targets).item();
    const Tensor answers = margins_ ? logits + margins_ : logits;
    record.validation_accuracy =
        data_.findings.values
            ? mean_roc_area(logits, targets)
            : count_correct(answers.data(), network_.architecture(), targets) / static_cast<double>(logits.size(0));
  }

  void finish_epoch() {
    const auto count = static_cast<double>(state_.tally.count);
    metrics::Epoch record{.train_loss = state_.tally.loss / count,
                          .train_accuracy = state_.tally.correct / count,
                          .learning_rate = step_->optimizer().learning_rate()};
    replicas_.require_same(step_->optimizer().weights());
    if (average_) {
      latest_.take();
      use_average();
    }
    replicas_.average_statistics(loader_.part_example_count());
    const Tensor logits = data_.validation.empty() ? Tensor() : validation_logits();
    if (logits) judge(logits, record);
    if (size_now() < model_.preprocessing.size) ++state_.small_epochs;
    state_.history.push_back(record);
    state_.batch = 0;
    state_.tally = {};
    if (chosen_epoch(state_, options_.keep) == state_.epoch()) {
      best_.take();
      best_logits_ = logits;
    }
    if (average_) latest_.restore();

    std::string line =
        fmt::format("epoch {:>{}}/{}  loss {:.4f}  accuracy {:5.1f}%", state_.epoch(),
                    std::to_string(last_epoch()).size(), last_epoch(), record.train_loss, 100 * record.train_accuracy);
    if (!data_.validation.empty()) {
      line += fmt::format("  validation loss {:.4f}  {}{}", record.validation_loss,
                          data_.findings.values ? fmt::format("ROC area {:.3f}", record.validation_accuracy)
                                                : fmt::format("accuracy {:5.1f}%", 100 * record.validation_accuracy),
                          state_.best_epoch() == state_.epoch() ? "  best" : "");
    }
    monitor_.note(line);
  }

  void save() {
    step_->settle(state_.tally);
    state_.seconds += since_saving_.restart();
    const NamedTensors statistics = replicas_.gather_statistics();
    if (!replicas_.is_first()) return;
    save_checkpoint({state_, network_.state(), best_.state(), step_->optimizer().state(),
                     average_ ? NamedTensors{{"weights", average_->values()}} : NamedTensors(), statistics},
                    checkpoint_);
  }

  void save_if_due() {
    const bool stopping = replicas_.any(monitor_.stop_requested());
    // An extension replaces the model that it started from. Until it is recorded as done, a checkpoint must hold that.
    const bool is_first_of_extension = state_.extension > 0 && !std::exchange(has_saved_, true);
    if (!checkpoint_.empty() &&
        replicas_.any(stopping || is_first_of_extension || since_saving_.seconds() >= options_.checkpoint_seconds))
      save();
    if (!stopping) return;
    replicas_.wait_for_all();  // for the checkpoint
    throw Interrupted(fmt::format("stopped in epoch {} of {}. Run the same command with --resume to go on",
                                  state_.epoch() + 1, last_epoch()));
  }

  void resume() {
    Checkpoint saved = load_checkpoint(checkpoint_);
    if (saved.state.extension < state_.extension) return;  // it is left from the cycle before
    state_ = saved.state;
    if (state_.batch < 1 || state_.batch > loader_.batch_count() || state_.epoch() >= last_epoch() ||
        state_.ranks != replicas_.count()) {
      throw Error(checkpoint_.string() + " does not belong to this run");
    }
    if (!saved.best.empty()) {
      network_.load_state(saved.best);
      best_.take();
    }
    network_.load_state(saved.network);
    replicas_.restore_statistics(saved.statistics);
    begin_phase();
    step_->optimizer().load_state(saved.optimizer);
    if (average_) average_->values().copy_from(saved.average["weights"]);
    monitor_.note(fmt::format("Resuming in epoch {}, after batch {} of {}.", state_.epoch() + 1, state_.batch,
                              loader_.batch_count()));
  }

  Model& model_;
  Classifier& network_;
  const FitData& data_;
  const FitOptions& options_;
  Monitor& monitor_;
  std::filesystem::path checkpoint_;
  Device device_;
  Loader loader_;
  InferenceStep inference_;
  int updates_an_epoch_;
  std::vector<BatchNorm*> norms_ = network_.find_all<BatchNorm>();
  Replicas replicas_{network_, data_.ranks};
  Tensor class_weights_, margins_, best_logits_;
  float momentum_ = 0;
  Tensor device_momentum_ = Tensor::zeros({}, device_);

  FitState state_;
  Snapshot best_{network_}, latest_{network_};
  bool backbone_frozen_ = false, has_saved_ = false;
  std::optional<TrainingStep> step_;
  std::optional<WeightAverage> average_;
  Stopwatch since_saving_;
};

FitState run_cycle(Model& model, FitState start, const FitData& data, const FitOptions& options, Monitor& monitor,
                   const std::filesystem::path& checkpoint) {
  try {
    return Fitting(model, data, options, monitor, checkpoint, std::move(start)).run();
  } catch (const OutOfMemory&) {
    throw OutOfMemory(batch_advice(*model.network, model.preprocessing.size, options.loader.batch_size));
  }
}

}  // namespace

int chosen_epoch(const FitState& state, KeptEpoch keep) {
  return keep == KeptEpoch::best && state.best_epoch() > 0 ? state.best_epoch() : state.epoch();
}

// In thirds of the epochs. The last is at the full size, so that the weights and statistics end up fit for that.
int size_in_epoch(const FitOptions& options, int full_size, int epoch) {
  const int thirds_left = (options.epochs - 1 - epoch) * 3 / options.epochs, start = options.start_size;
  if (start <= 0 || start >= full_size || thirds_left <= 0) return full_size;
  const int middle = 32 * static_cast<int>(std::lround(std::sqrt(static_cast<double>(start) * full_size) / 32));
  return thirds_left == 1 ? std::clamp(middle, start, full_size) : start;
}

FitState fit(Model& model, const FitData& data, const FitOptions& options, Monitor& monitor,
             const std::filesystem::path& checkpoint) {
  // A checkpoint that lies in an extension holds all that came before.
  const bool is_in_extension = std::filesystem::exists(checkpoint) && checkpoint_state(checkpoint).extension > 0;
  const FitState start = is_in_extension ? checkpoint_state(checkpoint) : FitState();
  return extend_fit(model, run_cycle(model, start, data, options, monitor, checkpoint), data, options, monitor,
                    checkpoint);
}

FitState extend_fit(Model& model, FitState state, const FitData& data, const FitOptions& options, Monitor& monitor,
                    const std::filesystem::path& checkpoint) {
  while (state.extension < std::ssize(options.extend_to)) {
    ++state.extension;
    state.first_epoch = state.epoch();
    state = run_cycle(model, std::move(state), data, options, monitor, checkpoint);
  }
  return state;
}

}  // namespace effnet
