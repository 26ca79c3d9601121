// The networks of a run that has several ranks. All ranks fit a single trial together; several trials are dealt out,
// and each is fitted by one rank just as one process would. Rank 0 then finds them finished in the run's folder, and
// scores and reports them as it would after --resume.
#include <fmt/core.h>

#include "effnet/apps/study/run/trial_runner.h"

namespace effnet {
namespace {

// Keeps a request to stop from ending the process, as in training: the launcher would then end the other ranks too,
// while they are still writing their checkpoints.
void wait_for_other_trials(const Ranks& ranks, Monitor& monitor) {
  monitor.set_training(true);
  ranks.wait_for_all();
  monitor.set_training(false);
}

}  // namespace

// The report describes the first trial's data, and the other trials mostly use the same pictures.
void TrialRunner::prepare_on_ranks(const TrialPlan& first, const Ranks& ranks) {
  if (first.recipe.is_classical()) {
    if (ranks.is_first()) run(first);
  } else {
    prepare(first, Machine(first.recipe, monitor_, ranks));
    if (ranks.is_first()) describe_data(partition_for(first));
  }
  described_ = true;
  if (ranks.is_first()) folder_.begin();
  ranks.wait_for_all();
}

void TrialRunner::fit_on_ranks(std::span<const TrialPlan> plans, const Ranks& ranks) {
  std::vector<const TrialPlan*> networks;
  for (const TrialPlan& plan : plans) {
    if (!plan.recipe.is_classical()) networks.push_back(&plan);
  }
  if (networks.empty()) return;
  prepare_on_ranks(plans[0], ranks);
  const auto fit_by = [&](const TrialPlan& plan, const Ranks& team) {
    try {
      if (team.any(is_fitted(plan))) return;
      on_machine(plan.recipe, monitor_, team, [&](const Machine& machine) { fit_network(plan, machine); });
    } catch (const Diverged&) {
      // Rank 0 will find the row unfinished, and see it diverge too.
      if (plans.size() == 1 || protocol_of(folder_.plan()) != Protocol::sweep) throw;
    }
  };
  if (plans.size() == 1) return fit_by(plans[0], ranks);

  monitor_.note(
      fmt::format("Fitting {} models on {} ranks. Those of rank 0 are shown.", networks.size(), ranks.size()));
  bool was_stopped = false;
  try {
    for (size_t i = ranks.rank(); i < networks.size(); i += ranks.size()) fit_by(*networks[i], ranks.alone());
  } catch (const Interrupted&) {
    was_stopped = true;
  }
  wait_for_other_trials(ranks, monitor_);
  if (ranks.any(was_stopped)) throw Interrupted("stopped. Run the same command with --resume to go on");
}

}  // namespace effnet
