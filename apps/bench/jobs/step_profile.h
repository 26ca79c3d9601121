// Where a step's time goes: the profiler's calls, averaged over steps and summed by pass and by layer.
#pragma once

#include <string>
#include <vector>

#include "effnet/apps/bench/profiler.h"
#include "effnet/apps/study/metrics/json.h"

namespace effnet {

class StepProfile {
 public:
  // `seconds` is the whole step's, as the host saw it.
  void add_step(const std::vector<bench::TimedCall>& calls, double seconds);

  std::string text() const;
  metrics::Json json() const;

 private:
  // Sums over all steps.
  struct Part {
    std::string name;
    int64_t calls = 0;
    double seconds = 0, backward_seconds = 0;
    bench::Work work;
  };

  static void add_to(std::vector<Part>& parts, const std::string& name, const bench::TimedCall& call);
  // The slowest first, and then what is left of the step.
  std::vector<Part> ranked_passes() const;
  double ms_a_step(double seconds) const { return 1e3 * seconds / steps_; }

  int steps_ = 0;
  double seconds_ = 0;
  std::vector<Part> passes_, layers_;
};

}  // namespace effnet
