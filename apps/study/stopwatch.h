#pragma once

#include <chrono>
#include <utility>

namespace effnet {

class Stopwatch {
 public:
  double seconds() const { return std::chrono::duration<double>(Clock::now() - start_).count(); }
  // Returns the time so far.
  double restart() { return std::exchange(*this, Stopwatch()).seconds(); }

 private:
  using Clock = std::chrono::steady_clock;
  Clock::time_point start_ = Clock::now();
};

}  // namespace effnet
