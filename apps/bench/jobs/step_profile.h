// Where a step's time goes: the profiler's calls, summed by pass and by layer. Each sum is the median over the
// steps, so that one step which the system interrupts changes nothing.
#pragma once

#include <string>
#include <vector>

#include "effnet/apps/bench/profiler.h"
#include "effnet/apps/bench/timer.h"
#include "effnet/apps/study/metrics/json.h"

namespace effnet {

class StepProfile {
 public:
  // `seconds` is the whole step's, as the host saw it.
  void add_step(const std::vector<bench::TimedCall>& calls, double seconds);

  std::string text() const;
  metrics::Json json() const;

 private:
  struct Part {
    std::string name;
    int calls = 0;                                                   // in the first step
    bench::Work work;                                                // likewise
    std::vector<double> seconds, forward_seconds, backward_seconds;  // in each step
  };

  void add_to(std::vector<Part>& parts, const std::string& name, const bench::TimedCall& call) const;
  // The slowest first, and then what is left of the step.
  std::vector<Part> ranked_passes() const;
  // Medians need not add up to the step's. Shares are of their sum.
  double sum_of_passes() const;

  std::vector<double> seconds_, between_calls_;  // of each step
  std::vector<Part> passes_, layers_;
};

}  // namespace effnet
