#include "effnet/apps/study/card/card_trust.h"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "effnet/data/cache/pixel_store.h"
#include "effnet/kernels/backend.h"
#include "effnet/kernels/platform/system.h"

namespace effnet {
namespace {

// A verdict's file starts with all that it holds for. Then comes the problem, if there was one.
std::string circumstances(Device device, const CardJob& job) {
  const std::filesystem::path code = code_file();
  return fmt::format(
      "{} {}\n{}\n{} of {} bytes, written at {}\n{}\nproblem: ", device.description(), flags_for(device.mode()),
      device.backend().identity(), code.string(), std::filesystem::file_size(code),
      std::filesystem::last_write_time(code).time_since_epoch().count(), std::hash<std::string>()(job.key()));
}

std::filesystem::path verdict_file(const std::string& heading) {
  return cache_folder() / fmt::format("{:016x}.verdict", std::hash<std::string>()(heading));
}

// Where no verdict can be kept or read, the card is checked each time.
std::optional<std::string> remembered_problem(Device device, const CardJob& job) {
  try {
    const std::string heading = circumstances(device, job), text = read_file(verdict_file(heading));
    if (text.starts_with(heading)) return text.substr(heading.size());
  } catch (const std::runtime_error&) {
  }
  return std::nullopt;
}

std::string first_problem(Device device, std::span<const CardJob> jobs, Monitor& monitor) {
  for (const CardJob& job : jobs) {
    std::optional<std::string> problem = remembered_problem(device, job);
    if (!problem) {
      monitor.note(fmt::format("Checking the card, once, for {}.", job.name()));
      problem = check_and_remember(device, job).problem();
    }
    if (!problem->empty()) return fmt::format("in {}, {}", job.name(), *problem);
  }
  return {};
}

}  // namespace

Findings check_and_remember(Device device, const CardJob& job, double seconds) {
  Findings findings = check_card(device, job, seconds);
  if (device.is_host()) return findings;
  try {
    const std::string heading = circumstances(device, job);
    write_file(verdict_file(heading), heading + findings.problem());
  } catch (const std::runtime_error&) {
  }
  return findings;
}

// After a bad address CUDA refuses every call of the process. The next process will skip the mode that crashed.
std::optional<DeviceMode> rung_below(Device device) {
  try {
    device.synchronize();
  } catch (const Error&) {
    return std::nullopt;
  }
  DeviceMode mode = device.mode();
  if (!device.is_host() && (mode.graphs || mode.overlaps)) {
    mode.graphs = mode.overlaps = false;
    return mode;
  }
  return std::exchange(mode.fuses, false) && !device.is_host() ? std::optional(mode) : std::nullopt;
}

std::string flags_for(const DeviceMode& mode) {
  const std::string flags = std::string(mode.graphs ? "" : " --no-graphs") + (mode.overlaps ? "" : " --no-overlap") +
                            (mode.fuses ? "" : " --no-fuse") +
                            (mode.precision == DeviceMode::Precision::fp32 ? " --precision fp32" : "");
  return flags.empty() ? flags : flags.substr(1);
}

void trust_card(Device device, std::span<const CardJob> jobs, Monitor& monitor, const Gather& gather) {
  if (device.is_host() || !device.mode().checks) return;
  const auto of_all = [&](const std::string& mine) { return gather ? gather(mine) : std::vector{mine}; };
  const Turn turn = device.take_turn();
  for (;;) {
    const std::vector<std::string> problems = of_all(first_problem(device, jobs, monitor));
    const auto problem = std::ranges::find_if_not(problems, &std::string::empty);
    if (problem == problems.end()) return;
    const std::string failure = fmt::format(
        "{} failed its check: {}",
        problems.size() > 1 ? fmt::format("card of rank {}", problem - problems.begin()) : device.description(),
        *problem);
    const std::optional<DeviceMode> lower = rung_below(device);
    if (std::ranges::count(of_all(lower ? "" : "lowest"), "lowest") > 0 || !lower) {
      const std::string reason = "the " + failure + ". Please report what `effnet check` prints";
      device.reject(reason);
      throw CardRejected(reason + ", and pass --device cpu meanwhile");
    }
    monitor.note(fmt::format("The {}. Going on as with {}.", failure, flags_for(*lower)));
    device.set_mode(*lower);
  }
}

}  // namespace effnet
