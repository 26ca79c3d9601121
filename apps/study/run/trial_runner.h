// Runs the trials of one run: split, fit, save and score. They share the decoded pictures and their features
// wherever they can. trial_data.cpp reads, splits and records the sets.
#pragma once

#include <memory>
#include <optional>

#include "effnet/apps/study/card/machine.h"
#include "effnet/apps/study/report/report.h"
#include "effnet/apps/study/run/labelled_images.h"
#include "effnet/apps/study/run/trial_plan.h"
#include "effnet/apps/study/train/fit.h"
#include "effnet/data/split/split.h"

namespace effnet {

class FeatureExtractor;

struct TrialResult {
  report::Trial trial;
  Recipe recipe;  // resolved
  FitState fit;
  std::string model;  // its name
};

// The trial's classifier cannot take a training split of this size.
class TooManyExamples : public Error {
 public:
  using Error::Error;
};

class TrialRunner {
 public:
  TrialRunner(std::filesystem::path data, ExternalSet external, RunFolder& folder, Monitor& monitor)
      : data_path_(std::move(data)), external_source_(std::move(external)), folder_(folder), monitor_(monitor) {}

  // A trial that was finished before is only scored again.
  TrialResult run(const TrialPlan& plan);
  // All ranks call it. Leaves the networks among the trials finished, for run() on rank 0. In spread_trials.cpp.
  void fit_on_ranks(std::span<const TrialPlan> plans, const Ranks& ranks);

  // The notes and the audit, of the first trial's data.
  const report::Context& context() const { return context_; }
  const std::vector<UnreadableFile>& unreadable() const { return unreadable_; }
  const std::string& machine() const { return machine_; }
  const ImageNumbers& numbers() const { return numbers_; }

 private:
  struct Fitted {
    Model model;
    Partition partition;
    TrialResult result;
  };

  void prepare_on_ranks(const TrialPlan& first, const Ranks& ranks);
  Fitted fit_network(const TrialPlan& plan, const Machine& machine);
  TrialResult run_network(const TrialPlan& plan, const Machine& machine);
  TrialResult run_classical(const TrialPlan& plan, const Machine& machine);  // in classical_trial.cpp
  std::filesystem::path source_for(const TrialPlan& plan) const;
  void read_data(const TrialPlan& plan);
  void read_external(const Recipe& recipe);
  void decode(const Preprocessing& preprocessing, const Recipe& recipe, const Machine& machine);
  bool is_fitted(const TrialPlan& plan) const;
  Model prepare(const TrialPlan& plan, const Machine& machine);
  Partition partition_for(const TrialPlan& plan);
  void check_can_be_scored(const TrialPlan& plan, const Partition& partition) const;
  void record_external();
  void describe_data(const Partition& partition);
  void record_inputs(const TrialPlan& plan, Recipe resolved, const Partition& partition);
  Threshold choose_threshold(ImageClassifier& model, const Recipe& recipe, const Partition& partition);
  void warn(const std::string& warning);
  report::Trial score(ImageClassifier& model, const TrialPlan& plan, const Partition& partition);
  void finish(TrialResult& result, ImageClassifier& model, const TrialPlan& plan, const Partition& partition);

  std::filesystem::path data_path_;
  ExternalSet external_source_;
  RunFolder& folder_;
  Monitor& monitor_;

  std::string data_settings_;  // with which the sets were read
  std::optional<LabelledImages> data_, external_;
  std::vector<Partition> folds_;
  ImageNumbers numbers_;
  std::string feature_settings_;  // with which the extractor was made
  std::shared_ptr<FeatureExtractor> extractor_;

  bool described_ = false;
  report::Context context_;
  std::vector<UnreadableFile> unreadable_;
  std::string machine_;
};

// history.csv. With a `word`, its first column has that name and holds the trials' names.
std::string history_csv(std::span<const TrialResult> results, const std::string& word = {});

}  // namespace effnet
