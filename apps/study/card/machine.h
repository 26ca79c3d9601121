// The device that a recipe asks for, and the way it is to work.
#pragma once

#include <string>

#include "effnet/apps/study/monitor.h"
#include "effnet/apps/study/recipe/recipe.h"
#include "effnet/optim/ranks.h"
#include "effnet/tensor/device.h"

namespace effnet {

// What `--device auto` chooses. If there is a card but it cannot be used, a note says why.
Device card_or_cpu(int card, Monitor& monitor);

// The device with its mode: "NVIDIA A100 (sm_80), in 16 bits, no graphs".
std::string describe_with_mode(Device device);

// Opens the recipe's device, and applies its threads and its mode until the end of the scope.
class Machine {
 public:
  // A rank takes the card of its local rank, and its share of the cores.
  Machine(const Recipe& recipe, Monitor& monitor, const Ranks& ranks = {});
  ~Machine();
  Machine(const Machine&) = delete;
  Machine& operator=(const Machine&) = delete;

  Device device() const { return device_; }
  const Ranks& ranks() const { return ranks_; }
  std::string description() const { return describe_with_mode(device_); }
  // Sets the keys that choose the device's present mode, which a failed check may have lowered.
  void record(Recipe& recipe) const;

  // That of this thread's innermost Machine, or one that ignores everything. It is for notes about the device from
  // objects that may outlive the monitor that they were made with.
  static Monitor& monitor();

 private:
  Ranks ranks_;
  Device device_;
  ScopedMode mode_;
  Monitor* outer_monitor_;
};

// Returns job(machine). If a card is rejected meanwhile (see card_trust.h), the job starts again on the CPU, unless the
// recipe insists on a card.
template <class Job>
auto on_machine(const Recipe& recipe, Monitor& monitor, const Ranks& ranks, const Job& job) {
  try {
    return job(Machine(recipe, monitor, ranks));
  } catch (const CardRejected&) {
    if (recipe.device == DeviceChoice::cuda) throw;
  }
  return job(Machine(recipe, monitor, ranks));
}

}  // namespace effnet
