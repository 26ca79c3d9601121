#include "effnet/apps/study/card/machine.h"

#include <algorithm>
#include <utility>

#include "effnet/kernels/backend.h"
#include "effnet/kernels/exchange.h"
#include "effnet/kernels/platform/system.h"

namespace effnet {
namespace {

thread_local Monitor* innermost_monitor = nullptr;

Device device_for(const Recipe& recipe, Monitor& monitor, const Ranks& ranks) {
  validate(recipe);
  set_thread_count(recipe.threads > 0 ? recipe.threads : ranks.threads());
  if (recipe.device == DeviceChoice::cpu) return Device::cpu();
  // A scheduler may show each rank only its own card, which is then card 0.
  const int card = ranks.local_rank() % std::max(kernels::count_cuda_cards(), 1);
  return recipe.device == DeviceChoice::cuda ? Device::cuda(card) : card_or_cpu(card, monitor);
}

DeviceMode mode_for(const Recipe& recipe, Device device) {
  if (device.is_host()) return {.fuses = recipe.fuse};
  return {recipe.fuse, recipe.graphs, recipe.overlap, recipe.check, recipe.precision};
}

}  // namespace

Device card_or_cpu(int card, Monitor& monitor) {
  try {
    return Device::cuda(card);
  } catch (const Error& why_not) {
    const bool is_news = dynamic_cast<const NoCard*>(&why_not) == nullptr || has_nvidia_card();
    if (is_news) monitor.note(std::string("Using the CPU: ") + why_not.what() + ".");
    return Device::cpu();
  }
}

std::string describe_with_mode(Device device) {
  const DeviceMode mode = device.mode();
  const char* kernels = device.forbids_rounding() ? ", fp32" : (device.is_host() ? "" : ", in 16 bits");
  if (!mode.fuses || device.backend().fused() == nullptr) kernels = ", unfused fp32";
  return device.description() + kernels + (mode.graphs ? "" : ", no graphs") + (mode.overlaps ? "" : ", no overlap") +
         (mode.checks ? "" : ", unchecked");
}

Machine::Machine(const Recipe& recipe, Monitor& monitor, const Ranks& ranks)
    : ranks_(ranks),
      device_(device_for(recipe, monitor, ranks)),
      mode_(device_, mode_for(recipe, device_)),
      outer_monitor_(std::exchange(innermost_monitor, &monitor)) {}

Machine::~Machine() { innermost_monitor = outer_monitor_; }

void Machine::record(Recipe& recipe) const {
  if (device_.is_host()) return;
  const DeviceMode mode = device_.mode();
  recipe.graphs = mode.graphs;
  recipe.overlap = mode.overlaps;
  recipe.fuse = mode.fuses;
}

Monitor& Machine::monitor() {
  static Monitor deaf;
  return innermost_monitor != nullptr ? *innermost_monitor : deaf;
}

}  // namespace effnet
