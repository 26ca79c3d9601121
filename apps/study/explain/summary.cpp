#include "effnet/apps/study/explain/summary.h"

#include <fmt/core.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "effnet/apps/study/report/numbers.h"
#include "effnet/data/dataset/text.h"
#include "effnet/models/backbones/efficientnet.h"
#include "effnet/models/backbones/registry.h"

namespace effnet::explain {
namespace {

// Three significant digits, and never an exponent.
std::string measure_text(double value) { return report::figure_text(value, report::Kind::ratio); }

std::vector<report::Cell> cost_cells(const Survey& survey, const std::string& name, const Layer& layer) {
  const auto both = [&](double fused, double unfused) -> report::Cell {
    if (unfused == 0) return "-";
    return {measure_text(fused), survey.by_blocks ? "(" + measure_text(unfused) + ")" : ""};
  };
  const Cost& cost = layer.cost;
  std::vector<report::Cell> cells{name,
                                  layer.operation,
                                  shape_text(layer.output),
                                  text::counted(cost.parameters),
                                  rounded_count(cost.multiply_adds),
                                  both(1e-6 * cost.bytes, 1e-6 * cost.unfused_bytes)};
  if (survey.timed_batch > 0) cells.push_back(both(cost.ms, cost.unfused_ms));
  return cells;
}

std::string method_note(const Survey& survey) {
  const bool trains = survey.job == Job::train;
  std::string note = fmt::format("For one image. Multiply-adds are those of a forward pass; MB{} are for {}. ",
                                 survey.timed_batch > 0 ? " and ms" : "", trains ? "training" : "inference");
  note += survey.by_blocks
              ? fmt::format(
                    "MB counts the activations that the fused kernels read and write, at {} bytes a value, and "
                    "in brackets those of plain ops, at 4.",
                    survey.fused_value_bytes)
              : "MB counts what the convolutions and dense layers read and write. A convolution's parameters and time "
                "include its batch norm and ReLU. Pooling and skip connections are left out.";
  if (survey.timed_batch == 0) return note;
  note += fmt::format(" Each layer was timed on its own, at batch {} on {}.", survey.timed_batch, survey.device);
  return survey.layers.front().cost.ms == 0 ? note + " The stem's time is part of the first block's." : note;
}

Scaling scaling_of(const Architecture& architecture) {
  const KnownBackbone& known = known_backbone(architecture.backbone);
  return {architecture.width.value_or(known.width), architecture.depth.value_or(known.depth), architecture.size};
}

std::string comparison_with_b0(const Survey& scaled) {
  const Architecture& architecture = scaled.architecture;
  const Cost b0 = survey({.backbone = kDefaultBackbone, .classes = architecture.classes}, {.timed = false}).total();
  const Cost total = scaled.total();
  if (total.multiply_adds == b0.multiply_adds) return {};
  std::string text =
      fmt::format("That is {:.2f} times B0's parameters, and {:.2f} times its multiply-adds at 224 pixels.\n",
                  1.0 * total.parameters / b0.parameters, 1.0 * total.multiply_adds / b0.multiply_adds);
  const Scaling own = scaling_of(architecture);
  const bool is_papers = known_backbone(architecture.backbone).family == efficientnet_family();
  for (size_t b = 1; is_papers && b < kEfficientNets.size(); ++b) {
    const Scaling& paper = kEfficientNets[b];
    if (paper.width == own.width && paper.depth == own.depth && paper.size != own.size) {
      text += fmt::format("The paper's B{} takes --size {}.\n", b, paper.size);
    }
  }
  return "\n" + text;
}

metrics::Json cost_json(const Survey& survey, const Cost& cost, metrics::Json item = metrics::Json::object()) {
  item["parameters"] = cost.parameters;
  item["multiply_adds"] = cost.multiply_adds;
  item["bytes"] = cost.bytes;
  if (survey.by_blocks) item["unfused_bytes"] = cost.unfused_bytes;
  if (survey.timed_batch > 0) {
    item["ms"] = cost.ms;
    if (survey.by_blocks) item["unfused_ms"] = cost.unfused_ms;
  }
  return item;
}

metrics::Json layer_json(const Survey& survey, const std::string& name, const Layer& layer) {
  return cost_json(survey, layer.cost,
                   {{"name", name}, {"operation", layer.operation}, {"input", layer.input}, {"output", layer.output}});
}

}  // namespace

std::string title_of(const Survey& survey) {
  Architecture rounded = survey.architecture;
  for (std::optional<double>* multiplier : {&rounded.width, &rounded.depth}) {
    if (*multiplier) *multiplier = std::round(**multiplier * 1000) / 1000;
  }
  return fmt::format("{0} on {1} x {1} pixels", backbone_title(rounded), rounded.size);
}

std::string shape_text(const Shape& shape, const char* times) {
  std::string text;
  for (const int64_t size : shape) text += (text.empty() ? "" : times) + std::to_string(size);
  return text;
}

std::string rounded_count(int64_t count) {
  if (count < 1000) return std::to_string(count);
  const int thousands = std::min(4, static_cast<int>(std::log10(count)) / 3);
  return fmt::format("{} {}", measure_text(count / std::pow(1e3, thousands)), "kMGT"[thousands - 1]);
}

report::Table cost_table(const Survey& survey, Rows rows) {
  const std::string unfused = survey.by_blocks ? " (unfused)" : "";
  report::Table table{.header = {"layer", "operation", "output", "parameters", "mult-adds", "MB" + unfused},
                      .note = method_note(survey),
                      .word_columns = 2};
  if (survey.timed_batch > 0) table.header.push_back("ms" + unfused);

  for (Group& group : groups_of(survey)) {
    const bool is_stage = !group.sum.stage.empty(), lists_blocks = is_stage && rows == Rows::stages_and_blocks;
    if (is_stage) {
      const std::string blocks = text::counted(std::ssize(group.layers), "block");
      group.sum.operation = lists_blocks ? blocks : fmt::format("{} × {}", group.layers.size(), group.sum.operation);
    }
    table.add(cost_cells(survey, is_stage ? group.sum.stage : group.sum.name, group.sum), lists_blocks);
    if (!lists_blocks) continue;
    for (const Layer* block : group.layers) table.add(cost_cells(survey, "  " + block->name, *block));
  }
  table.add(cost_cells(survey, "total", {.cost = survey.total()}), true);
  return table;
}

std::string as_text(const Survey& survey) {
  report::Table table = cost_table(survey, Rows::stages_and_blocks);
  table.title = title_of(survey);
  return report::as_text(table) + comparison_with_b0(survey);
}

metrics::Json as_json(const Survey& survey) {
  metrics::Json document{{"model", survey.architecture.backbone}, {"size", survey.architecture.size}};
  if (known_backbone(survey.architecture.backbone).family) {
    document["width"] = scaling_of(survey.architecture).width;
    document["depth"] = scaling_of(survey.architecture).depth;
  }
  document["job"] = survey.job == Job::train ? "train" : "infer";
  document["device"] = survey.device;
  if (survey.timed_batch > 0) document["batch_size"] = survey.timed_batch;
  document["total"] = cost_json(survey, survey.total());
  document["stages"] = metrics::Json::array();
  for (const Group& group : groups_of(survey)) {
    if (group.sum.stage.empty()) continue;
    document["stages"].push_back(layer_json(survey, group.sum.stage, group.sum));
    document["stages"].back()["blocks"] = group.layers.size();
  }
  for (const Layer& layer : survey.layers) document["layers"].push_back(layer_json(survey, layer.name, layer));
  return document;
}

}  // namespace effnet::explain
