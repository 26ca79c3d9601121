// The models that a run fits: one, or one for each seed, fold or row of a sweep. Each is a "trial".
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "effnet/apps/study/run/run_folder.h"

namespace effnet {

enum class Protocol { single, seeds, folds, sweep };

struct TrialPlan {
  std::string name;              // for tables; it holds no path
  std::filesystem::path folder;  // inside the run's; empty if it is the only trial
  Recipe recipe;
  int fold = -1;
  std::string setting;  // as in report::Trial

  bool is_fitted(const RunFolder& run) const { return std::filesystem::exists(run.path() / folder / run_files::kFit); }
};

Protocol protocol_of(const RunPlan& plan);
// "seed", "fold", "row", or empty for a single trial.
std::string trial_word(Protocol protocol);

// A sweep has a row for every combination of its variations. Throws a UsageError if any trial's recipe is wrong.
std::vector<TrialPlan> plan_trials(const RunPlan& plan);

// Whether the value of this key is a path on this machine, which reports leave out.
bool is_local_path(const RecipeKey& key, const Recipe& recipe);

}  // namespace effnet
