#include "effnet/apps/study/run/trial_runner.h"

#include <fmt/core.h>

#include "effnet/apps/study/recipe/settings.h"
#include "effnet/apps/study/run/resolve.h"
#include "effnet/apps/study/run/sources.h"
#include "effnet/apps/study/train/replicas.h"
#include "effnet/data/dataset/csv.h"
#include "effnet/models/weights/description.h"

namespace effnet {

bool TrialRunner::is_fitted(const TrialPlan& plan) const {
  return std::filesystem::exists(folder_.path() / plan.folder / run_files::kFit);
}

Model TrialRunner::prepare(const TrialPlan& plan, const Machine& machine) {
  read_data(plan);
  Model model = is_fitted(plan)
                    ? stored_model(folder_.path() / plan.folder / kModelFileName, {}, machine.device(), monitor_)
                    : model_for(plan.recipe, data_->set().classes, monitor_);
  decode(model.preprocessing, plan.recipe, machine);
  return model;
}

Threshold TrialRunner::choose_threshold(ImageClassifier& model, const Recipe& recipe, const Partition& partition) {
  const std::string positive = positive_class(recipe, model.classes());
  if (recipe.sensitivity == 0) return {positive};
  ImageNumbers unused;
  const metrics::Scoresheet validation = Scorer(model, unused, monitor_).predict(*data_, partition.validation, {});
  return {positive, metrics::choose_threshold(validation, positive, recipe.sensitivity),
          data_->set().class_counts(partition.validation)[validation.class_named(positive)]};
}

report::Trial TrialRunner::score(ImageClassifier& model, const TrialPlan& plan, const Partition& partition) {
  Scorer scorer(model, numbers_, monitor_);
  report::Trial trial{.name = plan.name, .setting = plan.setting};

  // Weights that come from an earlier run have seen its pictures and patients too.
  Seen seen = seen_by(plan.recipe.weights).value_or(Seen());
  std::vector<int> learnt = partition.train;
  trial.validation = scorer.predict(*data_, partition.validation, {learnt, seen.pictures, &seen.patients});
  learnt.insert(learnt.end(), partition.validation.begin(), partition.validation.end());
  trial.test = scorer.predict(*data_, partition.test, {learnt, seen.pictures, &seen.patients});
  seen.pictures.reserve(seen.pictures.size() + learnt.size());
  for (const int sample : learnt) seen.pictures.push_back(data_->set().fingerprints[sample]);
  seen.patients.add(data_->set(), learnt);
  // A split.csv names no patients, but the run that wrote it knows them.
  if (const std::filesystem::path source = source_for(plan); seen.patients.empty() && recipe_of_split(source))
    seen.patients = seen_by(source.parent_path() / kModelFileName).value_or(Seen()).patients;
  if (external_) {
    warn(patients_caveat(seen.patients, external_->set()));
    trial.external = scorer.predict(*external_, external_->set().all_indices(), {{}, seen.pictures, &seen.patients});
  }
  // The record of a finished trial stays, as the weights' own run may be gone by now.
  if (!std::filesystem::exists(folder_.path() / plan.folder / run_files::kFingerprints)) {
    if (!seen.patients.empty()) folder_.write(plan.folder / run_files::kPatients, seen.patients.serialize());
    folder_.write(plan.folder / run_files::kFingerprints, serialize_fingerprints(seen.pictures));
  }

  // A model file of the first release has no threshold, and is never written again.
  if (folder_.plan().version == 1) {
    model.threshold = choose_threshold(model, plan.recipe, partition);
    folder_.write(plan.folder / run_files::kThreshold, to_json_text(model.threshold));
  }
  for (metrics::Scoresheet* predictions : {&trial.validation, &trial.test, &trial.external})
    predictions->set_threshold(model.threshold.value, model.threshold.validation_positives);
  trial.illustrations =
      scorer.illustrate(*data_, partition.test.empty() ? partition.validation : partition.test, trial.scored());
  return trial;
}

void TrialRunner::finish(TrialResult& result, ImageClassifier& model, const TrialPlan& plan,
                         const Partition& partition) {
  folder_.write(plan.folder / run_files::kHistory, history_csv({&result, 1}));
  result.trial = score(model, plan, partition);
  result.trial.seconds = result.fit.seconds;
  result.model = model.name();
}

TrialResult TrialRunner::run(const TrialPlan& plan) {
  return on_machine(plan.recipe, monitor_, {}, [&](const Machine& machine) {
    TrialResult result = plan.recipe.is_classical() ? run_classical(plan, machine) : run_network(plan, machine);
    machine_ = machine.description();
    return result;
  });
}

TrialRunner::Fitted TrialRunner::fit_network(const TrialPlan& plan, const Machine& machine) {
  const Ranks& ranks = machine.ranks();
  const std::filesystem::path folder = folder_.path() / plan.folder;
  Model model = prepare(plan, machine);
  const Partition partition = partition_for(plan);
  const FitData data{data_->cache(), examples_of(data_->set(), partition.train),
                     examples_of(data_->set(), partition.validation), ranks};
  const bool was_fitted = is_fitted(plan);
  const int sharing = ranks_of_trial(folder, ranks);
  TrialResult result{.recipe = was_fitted ? load_recipe(folder / run_files::kRecipe, folder_.plan().defaults())
                                          : resolve(plan.recipe, folder_.plan(), model, data, sharing, monitor_)};
  if (result.recipe.keep_head && !seen_by(plan.recipe.weights)) context_.knows_seen = false;
  if (ranks.is_first()) record_inputs(plan, result.recipe, partition);
  if (!std::exchange(described_, true)) describe_data(partition);

  if (was_fitted) {
    result.fit = parse_fit_state(read_file(folder / run_files::kFit));
  } else {
    monitor_.note(
        fmt::format("Training {} at {} pixels on {} images, with {} for validation and {} for the test. Device: {}.",
                    result.recipe.model, result.recipe.size, partition.train.size(), partition.validation.size(),
                    partition.test.size(), machine.description()));
    if (ranks.size() > 1)
      monitor_.note(fmt::format("{} ranks share batches of {} images.", ranks.size(),
                                int64_t{plan.recipe.batch_size} * ranks.size()));
    result.fit = fit(model, data, result.recipe, monitor_, folder / run_files::kCheckpoint);
    if (ranks.is_first()) {
      const Recipe asked = result.recipe;
      machine.record(result.recipe);
      if (result.recipe != asked) record_inputs(plan, result.recipe, partition);
      model.threshold = choose_threshold(*network_classifier(model, machine.device(), plan.recipe.batch_size),
                                         plan.recipe, partition);
      save_model(model, folder / kModelFileName);
      folder_.write(plan.folder / run_files::kFit, to_json_text(result.fit));
    }
  }
  if (ranks.is_first()) std::filesystem::remove(folder / run_files::kCheckpoint);
  return {model, partition, result};
}

TrialResult TrialRunner::run_network(const TrialPlan& plan, const Machine& machine) {
  auto [model, partition, result] = fit_network(plan, machine);
  finish(result, *network_classifier(model, machine.device(), plan.recipe.batch_size), plan, partition);
  result.trial.history.assign(result.fit.history.begin(), result.fit.history.end());
  result.trial.chosen_epoch = chosen_epoch(result.fit, result.recipe);
  return result;
}

std::string history_csv(std::span<const TrialResult> results, const std::string& word) {
  CsvWriter csv;
  if (!word.empty()) csv.text(word);
  csv.text("epoch");
  for (const auto& [name, field] : kEpochFields) csv.text(name);
  csv.end_row();
  for (const TrialResult& result : results) {
    for (int epoch = 0; epoch < result.fit.epoch(); ++epoch) {
      if (!word.empty()) csv.text(result.trial.name);
      csv.integer(epoch + 1);
      for (const auto& [name, field] : kEpochFields) csv.number(result.fit.history[epoch].*field);
      csv.end_row();
    }
  }
  return csv.str();
}

}  // namespace effnet
