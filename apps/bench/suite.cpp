#include "effnet/apps/bench/suite.h"

#include <algorithm>

#include "effnet/kernels/platform/error.h"

namespace effnet::bench {
namespace {

// What the profiler counts in one call.
Work work_of(const Setup& setup, Device device) {
  Profiler profiler(device);
  Operands operands(device);
  const Call call = setup(operands);
  call();  // a layer's first call also packs and rounds its weights
  profiler.take();
  call();
  Work work;
  for (const TimedCall& timed : profiler.take()) work += timed.work;
  return work;
}

// The CPU's plain and fused kernels share their depthwise loops, so these can tell which filters and strides are fast.
bool has_slow_filter(const Operation& operation, Device cpu) {
  const kernels::FusedKernels* fused = cpu.backend().fused();
  if (operation.kind != Operation::Kind::depthwise || fused == nullptr) return false;
  constexpr int kUsualChannels = 64;
  kernels::BlockShape block{kUsualChannels, operation.window, kUsualChannels / 4, kUsualChannels};
  block.depthwise.channels = block.depthwise.out_channels = kUsualChannels;
  return !fused->accepts_block(block);
}

// A fast kernel rounds in its own way, so only the reference itself gives all of the reference's bits.
Fallback fallback_of(const Case& one, Device device, double error) {
  if (!device.is_host() || one.form != Form::plain) return Fallback::none;
  const bool has_slow_part =
      std::ranges::any_of(one.rival, [&](const Operation& part) { return has_slow_filter(part, device); });
  if (error == 0 && (has_slow_part || one.family == "loss")) return Fallback::whole;
  return has_slow_part && one.rival.size() > 1 ? Fallback::part : Fallback::none;
}

}  // namespace

Timing Measurement::rival_timing() const {
  Timing sum = rival.empty() ? Timing() : kNoTime;
  for (const RivalResult& part : rival) sum += part.timing;
  return sum;
}

double Measurement::rival_error() const {
  double largest = NAN;
  for (const RivalResult& part : rival) largest = std::fmax(largest, part.error);
  return largest;
}

Suite::Suite(const Workload& workload, Device device, const Selection& selection, const TimerOptions& options,
             Rivals& rivals, const std::optional<Roofline>& roofline)
    : device_(device),
      options_(options),
      rivals_(rivals),
      cases_(cases_for(workload, device, selection)),
      checks_(cases_.size()) {
  if (cases_.empty()) {
    throw UsageError(
        "no kernel of " + device.description() +
        " fits this choice. The CPU computes in f32 alone. A card has plain kernels in f32, bare and fused "
        "ones in bf16 and folded ones in f16, for channels that are multiples of 8");
  }
  roofline_ = roofline ? *roofline : measure_roofline(device, rivals);
  Workload checked = workload;
  if (device.is_host()) checked.batch = std::min(workload.batch, 2);
  checked_cases_ = cases_for(checked, device, selection);
}

Measurement Suite::check(size_t index) const {
  const Case& checked = checked_cases_.at(index);
  const Device oracle = device_.is_host() ? Device::reference() : Device::cpu();
  const double error = largest_error(results_of(checked.setup, device_), results_of(checked.setup, oracle));
  const Work work = work_of(cases_[index].setup, device_);
  const Fallback fallback = fallback_of(checked, device_, error);
  return {.error = fallback == Fallback::whole ? NAN : error,
          .fallback = fallback,
          .is_right = error <= checked.tolerances * tolerance_of(checked.type),
          .work = work,
          .least_seconds = roofline_.least_seconds(work, checked.type)};
}

Measurement Suite::measure(size_t index) {
  if (!checks_.at(index)) checks_[index] = check(index);
  Measurement measurement = *checks_[index];
  if (!measurement.is_right) return measurement;
  {
    const Rotation rotation(device_, cases_[index].setup, options_.warm);
    measurement.timing = time_calls(device_, rotation.calls(), options_.seconds);
    measurement.in_cache = rotation.stays_in_cache();
  }
  if (rivals_.empty()) return measurement;
  for (const Operation& operation : cases_[index].rival) measurement.rival.push_back(rivals_.best(operation));
  return measurement;
}

void Total::add(const Measurement& measurement, int layers) {
  work += measurement.work * layers;
  least_seconds += measurement.least_seconds * layers;
  timing += measurement.timing * layers;
  rival += measurement.rival_timing() * layers;
}

}  // namespace effnet::bench
