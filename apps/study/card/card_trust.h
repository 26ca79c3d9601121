// A card earns trust before a job relies on it. If it fails the check of card_check.h, the job goes down a ladder:
//
//   the mode that was asked for  ->  no graphs and no overlapping launches  ->  plain fp32 kernels  ->  the CPU
#pragma once

#include <functional>
#include <optional>
#include <span>

#include "effnet/apps/study/card/card_check.h"
#include "effnet/apps/study/monitor.h"

namespace effnet {

using Gather = std::function<std::vector<std::string>(const std::string& mine)>;

// Leaves the device in the first mode, from its own down, in which it passes for all the jobs, and notes each step
// down. If there is none it rejects the card and throws CardRejected.
//
// A verdict is kept on disk, for this card, driver, build, mode and job. The CPU is not checked, and nor is a card
// whose mode says so. Processes that must go down together pass `gather`, which gives each the texts of all.
void trust_card(Device device, std::span<const CardJob> jobs, Monitor& monitor, const Gather& gather = {});

// Checks whatever the verdict was, and keeps the new one.
Findings check_and_remember(Device device, const CardJob& job, double seconds = 0);

// The mode to try after the device's present one, if it still answers at all.
std::optional<DeviceMode> rung_below(Device device);
// The flags that choose a mode: "--no-graphs --no-overlap". Empty for the default.
std::string flags_for(const DeviceMode& mode);

}  // namespace effnet
