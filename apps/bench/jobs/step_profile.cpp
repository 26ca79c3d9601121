#include "effnet/apps/bench/jobs/step_profile.h"

#include <fmt/core.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "effnet/apps/study/report/table.h"

namespace effnet {
namespace {

constexpr const char* kOutsideLayers = "outside the layers";  // the loss and the optimizer

double median_of(const std::vector<double>& seconds) { return bench::timing_of(seconds).median; }

}  // namespace

void StepProfile::add_to(std::vector<Part>& parts, const std::string& name, const bench::TimedCall& call) const {
  auto part = std::ranges::find(parts, name, &Part::name);
  if (part == parts.end()) part = parts.insert(part, {name});
  for (auto* samples : {&part->seconds, &part->forward_seconds, &part->backward_seconds})
    samples->resize(seconds_.size());
  part->seconds.back() += call.seconds;
  (call.layer.pass == Section::Pass::backward ? part->backward_seconds : part->forward_seconds).back() += call.seconds;
  if (seconds_.size() > 1) return;
  ++part->calls;
  part->work += call.work;
}

void StepProfile::add_step(const std::vector<bench::TimedCall>& calls, double seconds) {
  seconds_.push_back(seconds);
  between_calls_.push_back(seconds);
  for (const bench::TimedCall& call : calls) {
    between_calls_.back() -= call.seconds;
    add_to(passes_, call.pass, call);
    add_to(layers_, call.layer.name.empty() ? kOutsideLayers : call.layer.name, call);
  }
}

std::vector<StepProfile::Part> StepProfile::ranked_passes() const {
  std::vector<Part> passes = passes_;
  std::ranges::stable_sort(passes, std::greater(), [](const Part& pass) { return median_of(pass.seconds); });
  passes.push_back(
      {.name = "between calls", .seconds = between_calls_, .forward_seconds = between_calls_, .backward_seconds = {0}});
  return passes;
}

double StepProfile::sum_of_passes() const {
  double sum = median_of(between_calls_);
  for (const Part& pass : passes_) sum += median_of(pass.seconds);
  return sum;
}

std::string StepProfile::text() const {
  const double whole = sum_of_passes();
  const auto table_of = [&](const std::string& kind, const std::vector<Part>& parts) {
    const bool by_layer = kind == "layer";
    report::Table table{.title = "By " + kind, .header = {kind, "calls", "ms", "share", "MB", "GB/s", "GFLOP/s"}};
    if (by_layer) table.header.insert(table.header.end(), {"forward, ms", "backward, ms"});
    for (const Part& part : parts) {
      const auto unless_0 = [](double value, int decimals) {
        return value > 0 ? fmt::format("{:.{}f}", value, decimals) : "";
      };
      const double seconds = median_of(part.seconds);
      table.add({part.name, unless_0(part.calls, 0), fmt::format("{:.3f}", 1e3 * seconds),
                 fmt::format("{:.1f}%", 100 * seconds / whole), unless_0(1e-6 * part.work.bytes, 1),
                 unless_0(1e-9 * part.work.bytes / seconds, 1), unless_0(1e-9 * part.work.flops() / seconds, 0)});
      if (!by_layer || part.name == kOutsideLayers) continue;
      for (const auto* one_way : {&part.forward_seconds, &part.backward_seconds})
        table.rows.back().cells.emplace_back(unless_0(1e3 * median_of(*one_way), 3));
    }
    return "\n" + report::as_text(table);
  };
  return fmt::format("\nWith each call timed: {:.3f} ms a step. Every time is the median of {} steps.\n",
                     1e3 * median_of(seconds_), seconds_.size()) +
         table_of("pass", ranked_passes()) + table_of("layer", layers_);
}

metrics::Json StepProfile::json() const {
  const double whole = sum_of_passes();
  const auto list_of = [&](const std::vector<Part>& parts) {
    metrics::Json list = metrics::Json::array();
    for (const Part& part : parts) {
      const bench::Timing timing = bench::timing_of(part.seconds);
      list.push_back({{"name", part.name},
                      {"calls", part.calls},
                      {"ms", 1e3 * timing.median},
                      {"low_ms", 1e3 * timing.low},
                      {"high_ms", 1e3 * timing.high},
                      {"backward_ms", 1e3 * median_of(part.backward_seconds)},
                      {"share", timing.median / whole},
                      {"bytes", part.work.bytes},
                      {"flops", part.work.flops()},
                      {"gb_per_s", metrics::as_json(1e-9 * part.work.bytes / timing.median)}});
    }
    return list;
  };
  return {{"steps", seconds_.size()},
          {"ms", 1e3 * median_of(seconds_)},
          {"passes", list_of(ranked_passes())},
          {"layers", list_of(layers_)}};
}

}  // namespace effnet
