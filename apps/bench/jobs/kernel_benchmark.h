// Runs the cases of apps/bench on the recipe's machine, as `effnet bench kernels` does, and reports on them.
#pragma once

#include <string>
#include <vector>

#include "effnet/apps/bench/suite.h"
#include "effnet/apps/study/metrics/json.h"
#include "effnet/apps/study/monitor.h"
#include "effnet/apps/study/recipe/recipe.h"

namespace effnet {

struct KernelBenchmark {
  Recipe recipe;                    // the model, the size, the batch and the machine
  std::vector<std::string> blocks;  // in place of the model's: see bench::workload_of_blocks()
  bench::Selection selection;
  bench::TimerOptions timer;
};

struct KernelTimings {
  struct Row {
    bench::Case what;
    bench::Measurement measured;
  };

  bench::Workload workload;
  std::string device;
  std::vector<std::string> rivals, absent_rivals;
  bench::Roofline roofline;
  std::vector<Row> rows;
  bool has_every_form = true;  // that the device can run

  int wrong_count() const;
  std::string text() const;
  metrics::Json json() const;
  // Each kernel's share of the roofline, beside its rival's, as an SVG file.
  std::string chart() const;
};

KernelTimings time_kernels(const KernelBenchmark& benchmark, Monitor& monitor);
// With rivals of the caller's choice.
KernelTimings time_kernels(const KernelBenchmark& benchmark, Device device, bench::Rivals& rivals, Monitor& monitor);

}  // namespace effnet
