#include "effnet/apps/bench/jobs/step_profile.h"

#include <fmt/core.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "effnet/apps/study/report/table.h"

namespace effnet {
namespace {

constexpr const char* kOutsideLayers = "outside the layers";  // the loss and the optimizer

}  // namespace

void StepProfile::add_to(std::vector<Part>& parts, const std::string& name, const bench::TimedCall& call) {
  auto part = std::find_if(parts.begin(), parts.end(), [&](const Part& one) { return one.name == name; });
  if (part == parts.end()) part = parts.insert(part, {name});
  ++part->calls;
  part->seconds += call.seconds;
  part->work += call.work;
  if (call.layer.pass == Section::Pass::backward) part->backward_seconds += call.seconds;
}

void StepProfile::add_step(const std::vector<bench::TimedCall>& calls, double seconds) {
  ++steps_;
  seconds_ += seconds;
  for (const bench::TimedCall& call : calls) {
    add_to(passes_, call.pass, call);
    add_to(layers_, call.layer.name.empty() ? kOutsideLayers : call.layer.name, call);
  }
}

std::vector<StepProfile::Part> StepProfile::ranked_passes() const {
  std::vector<Part> passes = passes_;
  std::stable_sort(passes.begin(), passes.end(), [](const Part& a, const Part& b) { return a.seconds > b.seconds; });
  Part rest{.name = "between calls", .seconds = seconds_};
  for (const Part& pass : passes) rest.seconds -= pass.seconds;
  passes.push_back(rest);
  return passes;
}

std::string StepProfile::text() const {
  const auto table_of = [&](const std::string& kind, const std::vector<Part>& parts) {
    const bool by_layer = kind == "layer";
    report::Table table{.title = "By " + kind, .header = {kind, "calls", "ms", "share", "MB", "GB/s", "GFLOP/s"}};
    if (by_layer) table.header.insert(table.header.end(), {"forward, ms", "backward, ms"});
    for (const Part& part : parts) {
      const auto unless_0 = [](double value, int decimals) {
        return value > 0 ? fmt::format("{:.{}f}", value, decimals) : "";
      };
      table.add({part.name, unless_0(static_cast<double>(part.calls) / steps_, 0),
                 fmt::format("{:.3f}", ms_a_step(part.seconds)), fmt::format("{:.1f}%", 100 * part.seconds / seconds_),
                 unless_0(1e-6 * part.work.bytes / steps_, 1), unless_0(1e-9 * part.work.bytes / part.seconds, 1),
                 unless_0(1e-9 * part.work.flops() / part.seconds, 0)});
      if (!by_layer || part.name == kOutsideLayers) continue;
      for (const double seconds : {part.seconds - part.backward_seconds, part.backward_seconds}) {
        table.rows.back().cells.emplace_back(unless_0(ms_a_step(seconds), 3));
      }
    }
    return "\n" + report::as_text(table);
  };
  return fmt::format("\nWith each call timed: {:.3f} ms a step (mean of {})\n", ms_a_step(seconds_), steps_) +
         table_of("pass", ranked_passes()) + table_of("layer", layers_);
}

metrics::Json StepProfile::json() const {
  const auto list_of = [&](const std::vector<Part>& parts) {
    metrics::Json list = metrics::Json::array();
    for (const Part& part : parts) {
      list.push_back({{"name", part.name},
                      {"calls", part.calls / steps_},
                      {"ms", ms_a_step(part.seconds)},
                      {"backward_ms", ms_a_step(part.backward_seconds)},
                      {"share", part.seconds / seconds_},
                      {"bytes", part.work.bytes / steps_},
                      {"flops", part.work.flops() / steps_},
                      {"gb_per_s", metrics::as_json(1e-9 * part.work.bytes / part.seconds)}});
    }
    return list;
  };
  return {{"steps", steps_},
          {"ms", ms_a_step(seconds_)},
          {"passes", list_of(ranked_passes())},
          {"layers", list_of(layers_)}};
}

}  // namespace effnet
