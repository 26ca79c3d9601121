#include "effnet/apps/bench/timer.h"

#include <algorithm>

namespace effnet::bench {
namespace {

// Everything is queued before the host waits, so a card never idles between two marks.
std::vector<double> seconds_of_each(Device device, int count, const Call& call) {
  std::vector<std::unique_ptr<kernels::Mark>> marks;
  marks.reserve(count + 1);
  marks.push_back(device.backend().mark());
  for (int i = 0; i < count; ++i) {
    call();
    marks.push_back(device.backend().mark());
  }
  device.synchronize();
  std::vector<double> seconds(count);
  for (int i = 0; i < count; ++i) seconds[i] = marks[i + 1]->seconds_since(*marks[i]);
  return seconds;
}

}  // namespace

Timing& Timing::operator+=(const Timing& more) {
  return *this = {median + more.median, low + more.low, high + more.high, more.samples};
}

Timing timing_of(std::vector<double> seconds) {
  std::ranges::sort(seconds);
  const int count = static_cast<int>(seconds.size());
  return {seconds.at(count / 2), seconds[count / 4], seconds[count - 1 - count / 4], count};
}

int sets_past_cache(Device device, size_t bytes_a_set) {
  return static_cast<int>(
      std::clamp<size_t>(kernels::ceil_div(4 * device.backend().cache_bytes(), bytes_a_set), 1, 64));
}

double seconds_of(Device device, const Call& call) { return seconds_of_each(device, 1, call)[0]; }

Timing time_calls(Device device, const std::vector<Call>& calls, double seconds) {
  size_t turn = 0;
  Call sample = [&] { calls[turn++ % calls.size()](); };
  double call_seconds = 0;
  for (size_t i = 0; i < calls.size(); ++i) call_seconds = seconds_of(device, sample);  // plans, packs and allocates

  // On a card a sample is one replay of a graph with every set. It holds several calls, so that the gap between two
  // replays counts for little.
  int calls_a_sample = 1;
  if (device.backend().has_graphs()) {
    calls_a_sample = static_cast<int>(kernels::round_up<size_t>(8, calls.size()));
    const std::shared_ptr<kernels::Graph> graph = device.backend().capture([&] {
      for (int i = 0; i < calls_a_sample; ++i) sample();
    });
    sample = [graph] { graph->replay(); };
    call_seconds = seconds_of_each(device, 2, sample)[1] / calls_a_sample;
  }

  const int count = static_cast<int>(std::clamp(seconds / (calls_a_sample * call_seconds + 1e-9), 3.0, 1000.0));
  return timing_of(seconds_of_each(device, count, sample)) * (1.0 / calls_a_sample);
}

Rotation::Rotation(Device device, const Setup& setup, bool warm) {
  do {
    calls_.push_back(setup(*sets_.emplace_back(std::make_unique<Operands>(device))));
  } while (!warm && std::ssize(sets_) < sets_past_cache(device, sets_[0]->bytes()));
}

bool Rotation::stays_in_cache() const {
  return sets_.size() * sets_[0]->bytes() < 2 * sets_[0]->device().backend().cache_bytes();
}

}  // namespace effnet::bench
