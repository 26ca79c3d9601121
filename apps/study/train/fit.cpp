#include "effnet/apps/study/train/fit.h"

#include <fmt/core.h>

#include <algorithm>
#include <set>
#include <utility>

#include "effnet/apps/study/card/second_opinion.h"
#include "effnet/apps/study/cluster/replicas.h"
#include "effnet/apps/study/infer/inference_step.h"
#include "effnet/apps/study/stopwatch.h"
#include "effnet/apps/study/train/balance.h"
#include "effnet/apps/study/train/snapshot.h"
#include "effnet/layers/modules/batch_norm.h"
#include "effnet/layers/modules/batch_part.h"
#include "effnet/optim/schedule.h"
#include "effnet/optim/weight_average.h"

namespace effnet {
namespace {

std::vector<int> labels_of(std::span<const Example> examples) {
  std::vector<int> labels;
  for (const Example& example : examples) labels.push_back(example.label);
  return labels;
}

class Fitting {
 public:
  Fitting(Model& model, const FitData& data, const FitOptions& options, Monitor& monitor,
          std::filesystem::path checkpoint)
      : model_(model),
        network_(*model.network),
        data_(data),
        options_(options),
        monitor_(monitor),
        checkpoint_(std::move(checkpoint)),
        device_(data.cache.device()),
        loader_(data.cache, data.train, model.preprocessing, options.loader),
        inference_(network_, device_, {.most_images = options.loader.batch_size}),
        updates_an_epoch_(kernels::ceil_div(loader_.batch_count(), options.accumulate)) {
    network_.to(device_);
    for (BatchNorm* norm : network_.backbone().find_all<BatchNorm>())
      norm->freeze_statistics(options.step.freeze_statistics);
    if (options.weighs_classes) class_weights_ = balancing_weights(data.train, network_.architecture().classes);
    if (options.gives_margins) margins_ = class_margins(data.train, network_.architecture().classes);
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
    if (margins_ && model_.kept_head) network_.head().shift_logits(-margins_);  // or they would grow from run to run
    if (!checkpoint_.empty() && replicas_.any(std::filesystem::exists(checkpoint_))) resume();
    while (state_.epoch() < options_.epochs && !stops_early()) {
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
    if (margins_) network_.head().shift_logits(margins_);
    network_.backbone().freeze(false);
    network_.eval();
    state_.seconds += since_saving_.seconds();
    return state_;
  }

 private:
  std::vector<CardJob> card_jobs() const {
    std::set<int, std::greater<>> sizes;
    for (int batch = 0; batch < loader_.batch_count(); ++batch) sizes.insert(loader_.part_size(batch));
    sizes.erase(0);
    const int size = model_.preprocessing.size;
    const std::set frozen{freezes_now(), options_.step.freeze_backbone || options_.epochs <= options_.freeze_epochs};
    std::vector<CardJob> jobs = inference_.jobs(size, static_cast<int>(replicas_.share_of(data_.validation).size()));
    for (const bool is_frozen : frozen) {
      StepSettings step = options_.step;
      step.freeze_backbone = is_frozen;
      for (const int batch : sizes) jobs.push_back(CardJob::training(network_.architecture(), size, batch, step));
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

  bool freezes_now() const { return options_.step.freeze_backbone || state_.epoch() < options_.freeze_epochs; }

  bool stops_early() const {
    const int best = state_.best_epoch();
    return options_.early_stopping > 0 && best > 0 &&
           state_.epoch() - std::max(best, options_.freeze_epochs) >= options_.early_stopping;
  }

  // Thawing the backbone changes what the optimizer holds, so each phase has its own.
  void begin_phase() {
    backbone_frozen_ = freezes_now();
    network_.backbone().freeze(backbone_frozen_);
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
    return int64_t{state_.epoch()} * updates_an_epoch_ + state_.batch / options_.accumulate;
  }

  double learning_rate() const {
    const auto [kind, warmup, floor, patience, factor] = options_.schedule;
    const double peak = options_.step.optimizer.rate;
    const int64_t total = int64_t{options_.epochs} * updates_an_epoch_;
    switch (kind) {
      case ScheduleKind::constant: return peak;
      case ScheduleKind::cosine:
        return WarmupCosine{peak, floor, std::llround(warmup * static_cast<double>(total)), total}.rate(
            update_number());
      case ScheduleKind::plateau: break;
    }
    ReduceOnPlateau plateau{peak, factor, floor, patience};
    for (const metrics::Epoch& epoch : state_.history)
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
    loader_.stage(state_.epoch(), batch);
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
        const BatchRole role{images, batch == first, batch + 1 == end, staged_part(loader_, class_weights_)};
        step_->run(labels_of(loader_.examples()), role, state_.tally);
      }
      if (average_) average_->update(update_number());
      state_.batch = end;

      const int64_t an_epoch = loader_.example_count();
      monitor_.progress({"training", "images"}, state_.epoch() * an_epoch + an_epoch * end / batches,
                        options_.epochs * an_epoch);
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

  void validate(metrics::Epoch& record) {
    const Tensor logits = replicas_.logits(inference_, data_.cache, data_.validation, model_.preprocessing);
    const std::vector<int> labels = labels_of(data_.validation);
    record.validation_loss = make_loss(options_.step, class_weights_)(logits, Tensor::labels(labels)).item();
    const Tensor answers = margins_ ? logits + margins_ : logits;
    record.validation_accuracy =
        static_cast<double>(count_correct(answers.data(), network_.architecture().classes, labels)) /
        static_cast<double>(labels.size());
  }

  void finish_epoch() {
    const auto count = static_cast<double>(state_.tally.count);
    metrics::Epoch record{.train_loss = state_.tally.loss / count,
                          .train_accuracy = static_cast<double>(state_.tally.correct) / count,
                          .learning_rate = step_->optimizer().learning_rate()};
    replicas_.require_same(step_->optimizer().weights());
    if (average_) {
      latest_.take();
      use_average();
    }
    replicas_.average_statistics(loader_.part_example_count());
    if (!data_.validation.empty()) validate(record);
    state_.history.push_back(record);
    state_.batch = 0;
    state_.tally = {};
    if (chosen_epoch(state_, options_.keep) == state_.epoch()) best_.take();
    if (average_) latest_.restore();

    std::string line = fmt::format("epoch {:>{}}/{}  loss {:.4f}  accuracy {:5.1f}%", state_.epoch(),
                                   std::to_string(options_.epochs).size(), options_.epochs, record.train_loss,
                                   100 * record.train_accuracy);
    if (!data_.validation.empty()) {
      line += fmt::format("  validation loss {:.4f}  accuracy {:5.1f}%{}", record.validation_loss,
                          100 * record.validation_accuracy, state_.best_epoch() == state_.epoch() ? "  best" : "");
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
    if (!checkpoint_.empty() && replicas_.any(stopping || since_saving_.seconds() >= options_.checkpoint_seconds))
      save();
    if (!stopping) return;
    replicas_.wait_for_all();  // for the checkpoint
    throw Interrupted(fmt::format("stopped in epoch {} of {}. Run the same command with --resume to go on",
                                  state_.epoch() + 1, options_.epochs));
  }

  void resume() {
    Checkpoint saved = load_checkpoint(checkpoint_);
    state_ = saved.state;
    if (state_.batch < 1 || state_.batch > loader_.batch_count() || state_.epoch() >= options_.epochs ||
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
  Tensor class_weights_, margins_;
  float momentum_ = 0;
  Tensor device_momentum_ = Tensor::zeros({}, device_);

  FitState state_{.ranks = replicas_.count()};
  Snapshot best_{network_}, latest_{network_};
  bool backbone_frozen_ = false;
  std::optional<TrainingStep> step_;
  std::optional<WeightAverage> average_;
  Stopwatch since_saving_;
};

}  // namespace

int chosen_epoch(const FitState& state, KeptEpoch keep) {
  return keep == KeptEpoch::best && state.best_epoch() > 0 ? state.best_epoch() : state.epoch();
}

FitState fit(Model& model, const FitData& data, const FitOptions& options, Monitor& monitor,
             const std::filesystem::path& checkpoint) {
  try {
    return Fitting(model, data, options, monitor, checkpoint).run();
  } catch (const OutOfMemory&) {
    throw OutOfMemory(batch_advice(*model.network, model.preprocessing.size, options.loader.batch_size));
  }
}

}  // namespace effnet
