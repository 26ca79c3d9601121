// Runs the cases: checks each answer, and then times effnet's kernel and its rival in the same way.
#pragma once

#include <string>
#include <vector>

#include "effnet/apps/bench/cases.h"
#include "effnet/apps/bench/roofline.h"

namespace effnet::bench {

// How much of a case the CPU leaves to the reference loops, for want of a fast kernel.
enum class Fallback : uint8_t { none, part, whole };

struct Measurement {
  double error = NAN;  // see largest_error(). NaN if the reference would only be compared with itself
  Fallback fallback = Fallback::none;
  bool is_right = false;
  // Of one layer. A wrong answer gets no time.
  Work work;
  double least_seconds = NAN;  // by the roofline
  Timing timing;
  bool in_cache = false;
  std::vector<RivalResult> rival;  // one for each of the case's operations; none on a device without rivals

  // NaN if there is no rival, or it fails on an operation.
  Timing rival_timing() const;
  double rival_error() const;
  double share_of_roof() const { return least_seconds / timing.median; }
};

// A card's answers are checked at their full size, against the CPU's. The CPU's are checked against the reference,
// whose plain loops would take minutes, so with a batch of two at most.
class Suite {
 public:
  // `rivals` must outlive it. It measures the roofline unless it is given one. Throws a UsageError if nothing is
  // selected.
  Suite(const Workload& workload, Device device, const Selection& selection, const TimerOptions& options,
        Rivals& rivals, const std::optional<Roofline>& roofline = {});

  const Roofline& roofline() const { return roofline_; }
  const std::vector<Case>& cases() const { return cases_; }
  // Only the first measurement of a case checks its answer.
  Measurement measure(size_t index);

 private:
  Measurement check(size_t index) const;

  Device device_;
  TimerOptions options_;
  Roofline roofline_;
  Rivals& rivals_;
  std::vector<Case> cases_, checked_cases_;
  std::vector<std::optional<Measurement>> checks_;
};

// The sum over several cases.
struct Total {
  Work work;
  double least_seconds = 0;
  Timing timing = kNoTime, rival = kNoTime;

  void add(const Measurement& measurement, int layers);
  double speed_up() const { return rival.median / timing.median; }
};

}  // namespace effnet::bench
