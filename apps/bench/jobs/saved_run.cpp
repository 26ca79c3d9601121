#include "effnet/apps/bench/jobs/saved_run.h"

#include <fmt/core.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "effnet/apps/study/report/numbers.h"
#include "effnet/kernels/platform/error.h"
#include "effnet/tensor/io/files.h"
#include "effnet/tensor/io/json.h"

namespace effnet {
namespace {

// `unit` is "ms" or "us". What is not there, such as a wrong kernel's time, is NaN.
bench::Timing timing_in(const metrics::Json& item, const std::string& unit) {
  const auto number = [&](const std::string& key) {
    return item.contains(key) && item[key].is_number() ? item[key].get<double>() : NAN;
  };
  return bench::Timing{number(unit), number("low_" + unit), number("high_" + unit)} * (unit == "ms" ? 1e-3 : 1e-6);
}

// Two runs of the same code differ too. A change counts if the middle halves of their samples lie apart, and by this
// much.
const char* verdict_of(const bench::Timing& before, const bench::Timing& now) {
  constexpr double kMargin = 1.03;
  if (kMargin * now.high < before.low) return "faster";
  return now.low > kMargin * before.high ? "slower" : "";
}

}  // namespace

SavedRun::SavedRun(const std::filesystem::path& file, Benchmark benchmark)
    : name_(file.string()), benchmark_(benchmark) {
  const metrics::Json document = parse_json_object(read_file(file), name_);
  try {
    before_ = read(document);
  } catch (const metrics::Json::exception&) {
    throw Error(fmt::format("{0} is not the output of this benchmark. Save one with: effnet bench {1} --json > FILE",
                            name_, benchmark == Benchmark::step ? "step" : "kernels"));
  }
}

SavedRun::Run SavedRun::read(const metrics::Json& document) const {
  const bool is_step = benchmark_ == Benchmark::step;
  Run run;
  for (const char* key : {"model", "size", "batch_size", "device"})
    run.settings.push_back(key + (" " + document.at(key).dump()));
  const auto text = [](const metrics::Json& item, const char* key) { return item.at(key).get<std::string>(); };
  if (!is_step) {
    for (const metrics::Json& pass : document.at("passes"))
      run.entries.push_back({text(pass, "label") + ", all layers", timing_in(pass, "us")});
    for (const metrics::Json& row : document.at("rows")) {
      run.entries.push_back(
          {fmt::format("{}, {} {}, {}", text(row, "pass"), text(row, "form"), text(row, "type"), text(row, "shape")),
           timing_in(row, "us")});
    }
    return run;
  }
  run.settings.push_back("job " + document.at("job").dump());
  run.entries.push_back({"the step", timing_in(document, "ms")});
  if (!document.contains("profile")) return run;
  for (const char* list : {"passes", "layers"}) {
    for (const metrics::Json& part : document["profile"].at(list))
      run.entries.push_back({text(part, "name"), timing_in(part, "ms")});
  }
  return run;
}

metrics::Json SavedRun::comparison_json(const metrics::Json& now) const {
  const Run after = read(now);
  metrics::Json differences = metrics::Json::array(), changes = metrics::Json::array();
  for (size_t i = 0; i < after.settings.size(); ++i) {
    if (after.settings[i] != before_.settings[i]) differences.push_back(before_.settings[i]);
  }
  for (const Entry& entry : after.entries) {
    const auto old = std::ranges::find(before_.entries, entry.name, &Entry::name);
    if (old == before_.entries.end() || !(old->timing.median > 0 && entry.timing.median > 0)) continue;
    changes.push_back({{"name", entry.name},
                       {"before_ms", 1e3 * old->timing.median},
                       {"ms", 1e3 * entry.timing.median},
                       {"ratio", entry.timing.median / old->timing.median},
                       {"verdict", verdict_of(old->timing, entry.timing)}});
  }
  return {{"file", name_},
          {"other_settings", differences},
          {"unmatched", after.entries.size() - changes.size()},
          {"changes", changes}};
}

std::string SavedRun::comparison_text(const metrics::Json& now) const {
  const metrics::Json comparison = comparison_json(now);
  report::Table table{.title = "Compared with " + name_, .header = {"", "before, ms", "now, ms", "change", ""}};
  for (const metrics::Json& change : comparison["changes"]) {
    const auto ms = [&](const char* key) {
      return report::figure_text(change[key].get<double>(), report::Kind::ratio);
    };
    table.add({change["name"].get<std::string>(), ms("before_ms"), ms("ms"),
               fmt::format("{:+.1f}%", 100 * (change["ratio"].get<double>() - 1)),
               change["verdict"].get<std::string>()});
  }
  table.note =
      "These are medians. Faster or slower means that the middle halves of the two runs' samples lie over 3% apart.";
  if (comparison["unmatched"] > 0)
    table.note += fmt::format(" Left out, as the saved run has no time for them: {}.", comparison["unmatched"].dump());
  for (const metrics::Json& setting : comparison["other_settings"])
    table.note += fmt::format(" The saved run had {}.", setting.get<std::string>());
  return "\n" + report::as_text(table);
}

}  // namespace effnet
