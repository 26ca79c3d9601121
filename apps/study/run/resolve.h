// A recipe leaves some settings to the weights and the data. Resolved, it names them all, and so repeats the run.
#pragma once

#include "effnet/apps/study/run/run_folder.h"
#include "effnet/apps/study/train/fit.h"

namespace effnet {

// Tells the monitor what it changes.
Recipe resolve(Recipe recipe, const RunPlan& run, const Model& model, const FitData& data, Monitor& monitor);

}  // namespace effnet
