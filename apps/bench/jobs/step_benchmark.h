// Times a step of training or of inference, on random weights and images, as `effnet bench step` does.
#pragma once

#include <optional>
#include <string>

#include "effnet/apps/bench/jobs/step_profile.h"
#include "effnet/apps/study/monitor.h"
#include "effnet/apps/study/recipe/recipe.h"

namespace effnet {

struct StepBenchmark {
  Recipe recipe;  // the model, the size, the batch and the machine
  bool training = true;
  double seconds = 3;    // of timing, after the warm-up; there are at least five samples
  bool profile = false;  // then run the step as long again, and time each of its calls
};

struct StepTiming {
  std::string model, machine;
  int size = 0, samples = 0;
  double median_ms = 0, fastest_ms = 0, slowest_ms = 0;
  double low_ms = 0, high_ms = 0;  // the quartiles
  // On a GPU, all tensors and scratch memory at their peak. On the CPU, the process's resident memory.
  double peak_mib = 0;
  std::optional<StepProfile> profile;
};

StepTiming time_step(const StepBenchmark& benchmark, Monitor& monitor);

}  // namespace effnet
