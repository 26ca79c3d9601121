// KernelTimings as tables, as JSON and as a chart.
#include <fmt/core.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <set>

#include "effnet/apps/bench/jobs/kernel_benchmark.h"
#include "effnet/apps/study/report/plot.h"
#include "effnet/apps/study/report/table.h"
#include "effnet/data/dataset/text.h"

namespace effnet {
namespace {

using KernelRow = KernelTimings::Row;

// Rows that are summed.
struct RowGroup {
  std::string label;
  std::vector<const KernelRow*> rows;
  bench::Total total;

  const bench::Case& first() const { return rows.front()->what; }
};

// In the order of their first rows. A row with an empty label is left out.
std::vector<RowGroup> group_rows(const std::vector<KernelRow>& rows,
                                 const std::function<std::string(const bench::Case&)>& label_of) {
  std::vector<RowGroup> groups;
  for (const KernelRow& row : rows) {
    const std::string label = label_of(row.what);
    if (label.empty()) continue;
    auto group = std::find_if(groups.begin(), groups.end(), [&](const RowGroup& one) { return one.label == label; });
    if (group == groups.end()) group = groups.insert(group, {label});
    group->rows.push_back(&row);
    group->total.add(row.measured, row.what.layers);
  }
  return groups;
}

std::string form_and_type(const bench::Case& one) { return name_of(one.form) + " " + to_string(one.type); }

// A pass through all layers. The losses' shapes are alternatives, and not layers.
std::string pass_label(const bench::Case& one) {
  return fmt::format("{}{}, {}", one.pass, one.family == "loss" ? " " + one.shape : "", form_and_type(one));
}

// Forward and both gradients of all depthwise layers, in one form.
struct DepthwiseSum {
  RowGroup all;
  int layers = 0;
  std::vector<std::string> slower;  // shapes whose three passes together lose to the rival's
};

std::vector<DepthwiseSum> depthwise_sums(const std::vector<KernelRow>& rows) {
  std::vector<DepthwiseSum> sums;
  const auto by_form = [](const bench::Case& one) { return one.family == "depthwise" ? form_and_type(one) : ""; };
  for (const RowGroup& form : group_rows(rows, by_form)) {
    DepthwiseSum& sum = sums.emplace_back(DepthwiseSum{form});
    const auto by_shape = [&](const bench::Case& one) { return by_form(one) == form.label ? one.shape : ""; };
    for (const RowGroup& shape : group_rows(rows, by_shape)) {
      sum.layers += shape.first().layers;
      if (shape.total.speed_up() < 1) sum.slower.push_back(shape.label);
    }
  }
  return sums;
}

// ---- Text

std::string fixed(double value, int decimals, const char* unit = "") {
  return std::isfinite(value) ? fmt::format("{:.{}f}{}", value, decimals, unit) : "";
}

// With half the distance between the quartiles.
report::Cell microseconds_cell(const bench::Timing& t) {
  return {fixed(1e6 * t.median, 1), t.samples > 0 ? "±" + fixed(50 * (t.high - t.low) / t.median, 0, "%") : ""};
}

std::string error_text(double error) { return fmt::format("{:.0e}", error); }
std::string error_text(const bench::Measurement& m) {
  if (m.fallback == bench::Fallback::whole) return "reference";
  return error_text(m.error) + (m.fallback == bench::Fallback::part ? "†" : "");
}
std::string ratio_text(double ratio) { return fixed(ratio, 2, ratio < 1 ? "x SLOWER" : "x"); }

// Without the values of cuDNN's knobs, which the JSON has.
std::string engines_text(const KernelRow& row) {
  if (row.what.rival.empty()) return "no counterpart";
  std::string text;
  for (const bench::RivalResult& part : row.measured.rival) {
    if (part.engine.empty()) return "none for " + name_of(part.operation);
    text += (text.empty() ? "" : " + ") + part.engine.substr(0, part.engine.find(" k"));
  }
  return row.measured.rival.size() > 2 ? fmt::format("{} operations", row.measured.rival.size()) : text;
}

// A block that the fused or the folded kernels refuse has no such row, and a network runs its plain ops.
void note_plain_blocks(const RowGroup& blocks, std::set<std::string>& notes) {
  for (const bench::Form form : {bench::Form::fused, bench::Form::folded}) {
    for (const KernelRow* row : blocks.rows) {
      const auto is_it = [&](const KernelRow* other) {
        return other->what.form == form && other->what.shape == row->what.shape;
      };
      if (std::ranges::none_of(blocks.rows, is_it))
        notes.insert(
            fmt::format("No {} kernel takes {}, so a network runs it as plain ops.", name_of(form), row->what.shape));
    }
  }
}

report::Table family_table(const RowGroup& family, bool has_rivals, bool every_form) {
  report::Table table{.title = family.label,
                      .header = {"pass", "form", "shape", "layers", "µs", "error", "GB/s", "GFLOP/s", "of roof"},
                      .word_columns = 3};
  if (has_rivals) table.header.insert(table.header.end(), {"rival, µs", "error", "speed-up", "engine"});
  std::set<std::string> notes;
  for (const KernelRow* row : family.rows) {
    const bench::Case& what = row->what;
    const bench::Measurement& m = row->measured;
    const double giga_a_second = 1e-9 / m.timing.median;
    std::vector<report::Cell> cells{what.pass,
                                    form_and_type(what),
                                    what.shape,
                                    std::to_string(what.layers),
                                    m.is_right ? microseconds_cell(m.timing) : "WRONG",
                                    error_text(m),
                                    fixed(m.work.bytes * giga_a_second, 1, m.in_cache ? "*" : ""),
                                    m.work.flops() > 0 ? fixed(m.work.flops() * giga_a_second, 0) : "",
                                    fixed(100 * m.share_of_roof(), 0, "%")};
    if (m.in_cache) notes.insert("* In the cache.");
    if (m.fallback == bench::Fallback::whole)
      notes.insert(
          "reference: the CPU has no fast kernel for this. It runs the reference loops, so nothing here checks its "
          "answer.");
    if (m.fallback == bench::Fallback::part)
      notes.insert("† Its depthwise convolution runs the slow reference loops, and only the rest is checked.");
    if (has_rivals) {
      const bench::Timing rival = m.rival_timing();
      cells.insert(cells.end(), {microseconds_cell(rival), std::isnan(rival.median) ? "" : error_text(m.rival_error()),
                                 ratio_text(rival.median / m.timing.median), engines_text(*row)});
      if (!what.remark.empty()) notes.insert(what.remark);
      for (const bench::RivalResult& part : m.rival) {
        if (part.engine.empty())
          notes.insert(fmt::format("No rival for {}: {}.", name_of(part.operation), part.failure));
      }
    }
    table.add(std::move(cells));
  }
  if (family.label == "mbconv" && every_form) note_plain_blocks(family, notes);
  for (const std::string& note : notes) table.note += (table.note.empty() ? "" : " ") + note;
  return table;
}

report::Table sums_table(const std::string& title, const std::vector<RowGroup>& groups, bool has_rivals) {
  report::Table table{.title = title, .header = {"", "ms", "GB/s", "of roof"}};
  if (has_rivals) table.header.insert(table.header.end(), {"rival, ms", "speed-up"});
  for (const auto& [label, rows, total] : groups) {
    const double seconds = total.timing.median;
    std::vector<report::Cell> cells{label, std::isnan(seconds) ? "WRONG" : fixed(1e3 * seconds, 3),
                                    fixed(1e-9 * total.work.bytes / seconds, 1),
                                    fixed(100 * total.least_seconds / seconds, 0, "%")};
    if (has_rivals) cells.insert(cells.end(), {fixed(1e3 * total.rival.median, 3), ratio_text(total.speed_up())});
    table.add(std::move(cells));
  }
  return table;
}

std::string depthwise_text(const std::vector<DepthwiseSum>& sums, const std::string& model, bool has_rivals) {
  std::vector<RowGroup> forms;
  std::string slower;
  for (const DepthwiseSum& sum : sums) {
    forms.push_back(sum.all);
    for (const std::string& shape : sum.slower)
      slower += fmt::format("{} {} ({})", slower.empty() ? "" : ",", shape, sum.all.label);
  }
  const std::string title =
      fmt::format("{} of {}, forward + both gradients{}", text::counted(sums.front().layers, "depthwise layer"), model,
                  has_rivals ? ", against cuDNN's best" : "");
  report::Table table = sums_table(title, forms, has_rivals);
  if (!slower.empty()) table.note = "Slower than cuDNN:" + slower + ".";
  return report::as_text(table);
}

// ---- JSON

metrics::Json timing_json(const bench::Timing& t) {
  using metrics::as_json;
  return {{"us", as_json(1e6 * t.median)}, {"low_us", as_json(1e6 * t.low)}, {"high_us", as_json(1e6 * t.high)}};
}

metrics::Json speed_json(const bench::Total& total) {
  using metrics::as_json;
  metrics::Json json = timing_json(total.timing);
  json.update({{"bytes", total.work.bytes},
               {"flops", total.work.flops()},
               {"gb_per_s", as_json(1e-9 * total.work.bytes / total.timing.median)},
               {"share_of_roof", as_json(total.least_seconds / total.timing.median)},
               {"rival_us", as_json(1e6 * total.rival.median)},
               {"speed_up", as_json(total.speed_up())}});
  return json;
}

metrics::Json kind_json(const bench::Case& one) {
  return {{"family", one.family}, {"pass", one.pass}, {"form", name_of(one.form)}, {"type", to_string(one.type)}};
}

metrics::Json row_json(const KernelRow& row) {
  const bench::Measurement& m = row.measured;
  metrics::Json json = kind_json(row.what);
  json.update({{"shape", row.what.shape},
               {"layers", row.what.layers},
               {"right", m.is_right},
               {"error", metrics::as_json(m.error)},
               {"reference_loops", std::array{"none", "part", "whole"}[static_cast<int>(m.fallback)]},
               {"samples", m.timing.samples},
               {"in_cache", m.in_cache}});
  json.update(speed_json({m.work, m.least_seconds, m.timing, m.rival_timing()}));
  json["remark"] = row.what.remark;
  json["rival"] = metrics::Json::array();
  for (const bench::RivalResult& part : m.rival) {
    metrics::Json one{{"operation", name_of(part.operation)},
                      {"shape", shape_name(part.operation)},
                      {"engine", part.engine},
                      {"failure", part.failure},
                      {"engines_offered", part.offered},
                      {"faster_but_wrong", part.wrong},
                      {"error", metrics::as_json(part.error)}};
    one.update(timing_json(part.timing));
    json["rival"].push_back(one);
  }
  return json;
}

}  // namespace

int KernelTimings::wrong_count() const {
  return static_cast<int>(
      std::count_if(rows.begin(), rows.end(), [](const Row& row) { return !row.measured.is_right; }));
}

std::string KernelTimings::text() const {
  const std::string pixels = workload.image_size > 0 ? fmt::format(" at {} pixels", workload.image_size) : "";
  std::string text =
      fmt::format("Kernels of {}{}, batch {}, on {}\nRoofline: {:.1f} GB/s, {:.0f} GFLOP/s in fp32", workload.name,
                  pixels, workload.batch, device, 1e-9 * roofline.bytes, 1e-9 * roofline.flops);
  if (std::isfinite(roofline.tensor_flops)) text += fmt::format(" and {:.0f} in 16 bits", 1e-9 * roofline.tensor_flops);
  text += "\n";
  for (const std::string& rival : rivals) text += "Rival: " + rival + "\n";
  for (const std::string& absence : absent_rivals) text += report::wrap(absence);

  const bool has_rivals = !rivals.empty();
  for (const RowGroup& family : group_rows(rows, [](const bench::Case& one) { return one.family; })) {
    text += "\n" + report::as_text(family_table(family, has_rivals, has_every_form));
  }
  text += "\n" + report::as_text(sums_table("Each pass, through all layers", group_rows(rows, pass_label), has_rivals));
  if (const auto sums = depthwise_sums(rows); !sums.empty())
    text += "\n" + depthwise_text(sums, workload.name, has_rivals);
  return text;
}

metrics::Json KernelTimings::json() const {
  using metrics::Json;
  Json json{
      {"model", workload.name},
      {"size", workload.image_size},
      {"batch_size", workload.batch},
      {"device", device},
      {"rivals", rivals},
      {"absent_rivals", absent_rivals},
      {"roofline",
       {{"gb_per_s", 1e-9 * roofline.bytes},
        {"gflop_per_s", 1e-9 * roofline.flops},
        {"gflop_per_s_16_bit", std::isfinite(roofline.tensor_flops) ? Json(1e-9 * roofline.tensor_flops) : Json()}}},
      {"wrong", wrong_count()}};
  for (const char* list : {"depthwise", "passes", "rows"}) json[list] = Json::array();
  for (const auto& [all, layers, slower] : depthwise_sums(rows)) {
    Json& sum = json["depthwise"].emplace_back(Json{{"form", name_of(all.first().form)},
                                                    {"type", to_string(all.first().type)},
                                                    {"layers", layers},
                                                    {"slower", slower}});
    sum.update(speed_json(all.total));
  }
  for (const RowGroup& pass : group_rows(rows, pass_label)) {
    Json& sum = json["passes"].emplace_back(kind_json(pass.first()));
    sum["label"] = pass.label;
    sum.update(speed_json(pass.total));
  }
  for (const Row& row : rows) json["rows"].push_back(row_json(row));
  return json;
}

// One family is drawn shape by shape, and several pass by pass.
std::string KernelTimings::chart() const {
  const bool one_family = rows.front().what.family == rows.back().what.family;
  report::DotPlot plot{.title = fmt::format("{}, batch {}", workload.name, workload.batch),
                       .x = {.title = "share of effnet's roofline", .low = 0, .unit = report::Axis::percent},
                       .series = {"effnet on " + device}};
  if (!rivals.empty()) plot.series.emplace_back("the best of cuDNN and cuBLAS");
  const auto label_of = [&](const bench::Case& one) {
    return one_family ? fmt::format("{} {} {}", one.pass, name_of(one.form), one.shape) : pass_label(one);
  };
  for (const RowGroup& group : group_rows(rows, label_of)) {
    const auto share = [least = group.total.least_seconds](const bench::Timing& t) {
      return metrics::Estimate{least / t.median, least / t.high, least / t.low};
    };
    const std::string speed_up = fixed(group.total.speed_up(), 2, "x");
    plot.rows.push_back({speed_up.empty() ? group.label : speed_up + " " + group.label, {share(group.total.timing)}});
    if (!rivals.empty()) plot.rows.back().values.push_back(share(group.total.rival));
  }
  return report::draw(plot).file();
}

}  // namespace effnet
