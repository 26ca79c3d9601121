// The networks of a run that has several ranks. All ranks fit a single trial together; several trials are dealt out,
// and each is fitted by one rank just as one process would. Rank 0 then finds them finished in the run's folder, and
// scores and reports them as it would after --resume.
#pragma once

#include "effnet/apps/study/run/trial_run.h"

namespace effnet {

// All ranks call it.
void fit_on_ranks(std::span<const TrialPlan> plans, PreparedData& data, const Ranks& ranks, Monitor& monitor);

}  // namespace effnet
