// Times a call as it runs in a step: with its tensors out of the cache and, on a card, launched from a graph.
#pragma once

#include <cmath>
#include <vector>

#include "effnet/apps/bench/operands.h"

namespace effnet::bench {

// Seconds a call. Half of the samples lie between the quartiles `low` and `high`.
struct Timing {
  double median = NAN, low = NAN, high = NAN;
  int samples = 0;

  Timing& operator+=(const Timing& more);
  Timing operator*(double times) const { return {times * median, times * low, times * high, samples}; }
};
constexpr Timing kNoTime{0, 0, 0};

// Of at least one sample.
Timing timing_of(std::vector<double> seconds);

struct TimerOptions {
  double seconds = 0.05;  // of samples, after the warm-up. There are at least three
  bool warm = false;      // repeat the call on one set of tensors, which then stay in the cache if they fit
};

// How many sets of tensors, of so many bytes each, make four times the cache. Tiny ones cannot: there are 64 at most.
int sets_past_cache(Device device, size_t bytes_a_set);

// The calls do the same on different tensors, and take turns.
Timing time_calls(Device device, const std::vector<Call>& calls, double seconds);

// Enough sets of operands to push each other out of the cache, and a call for each.
class Rotation {
 public:
  Rotation(Device device, const Setup& setup, bool warm);

  const std::vector<Call>& calls() const { return calls_; }
  // Whether all the sets together are under twice the cache.
  bool stays_in_cache() const;

 private:
  std::vector<std::unique_ptr<Operands>> sets_;
  std::vector<Call> calls_;
};

// Without a graph, so on a card this includes the launch.
double seconds_of(Device device, const Call& call);

}  // namespace effnet::bench
