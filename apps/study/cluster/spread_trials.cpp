#include "effnet/apps/study/cluster/spread_trials.h"

#include <fmt/core.h>

namespace effnet {
namespace {

// Keeps a request to stop from ending the process, as in training: the launcher would then end the other ranks too,
// while they are still writing their checkpoints.
void wait_for_other_trials(const Ranks& ranks, Monitor& monitor) {
  monitor.set_training(true);
  ranks.wait_for_all();
  monitor.set_training(false);
}

// The report describes the first trial's data, and the other trials mostly use the same pictures.
void prepare_on_ranks(const TrialPlan& first, PreparedData& data, const Ranks& ranks, Monitor& monitor) {
  if (first.recipe.is_classical()) {
    if (ranks.is_first()) run_trial(first, data, monitor);
  } else {
    prepare_network({first, Machine(first.recipe, monitor, ranks), data, monitor});
    if (ranks.is_first()) data.describe(data.partition_for(first));
  }
  data.is_described = true;
  if (ranks.is_first()) data.folder().begin();
  ranks.wait_for_all();
}

}  // namespace

void fit_on_ranks(std::span<const TrialPlan> plans, PreparedData& data, const Ranks& ranks, Monitor& monitor) {
  std::vector<const TrialPlan*> networks;
  for (const TrialPlan& plan : plans) {
    if (!plan.recipe.is_classical()) networks.push_back(&plan);
  }
  if (networks.empty()) return;
  prepare_on_ranks(plans[0], data, ranks, monitor);
  const auto fit_by = [&](const TrialPlan& plan, const Ranks& team) {
    try {
      if (team.any(plan.is_fitted(data.folder()))) return;
      on_machine(plan.recipe, monitor, team, [&](const Machine& machine) {
        fit_network({plan, machine, data, monitor});
      });
    } catch (const Diverged&) {
      // Rank 0 will find the row unfinished, and see it diverge too.
      if (plans.size() == 1 || protocol_of(data.folder().plan()) != Protocol::sweep) throw;
    }
  };
  if (plans.size() == 1) return fit_by(plans[0], ranks);

  monitor.note(fmt::format("Fitting {} models on {} ranks. Those of rank 0 are shown.", networks.size(), ranks.size()));
  bool was_stopped = false;
  try {
    for (size_t i = ranks.rank(); i < networks.size(); i += ranks.size()) fit_by(*networks[i], ranks.alone());
  } catch (const Interrupted&) {
    was_stopped = true;
  }
  wait_for_other_trials(ranks, monitor);
  if (ranks.any(was_stopped)) throw Interrupted("stopped. Run the same command with --resume to go on");
}

}  // namespace effnet
