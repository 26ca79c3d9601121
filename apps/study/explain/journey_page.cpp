#include "effnet/apps/study/explain/journey_page.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "effnet/apps/study/explain/diagrams.h"
#include "effnet/apps/study/explain/pictures.h"
#include "effnet/apps/study/explain/summary.h"
#include "effnet/apps/study/report/numbers.h"
#include "effnet/apps/study/report/page.h"
#include "effnet/data/dataset/text.h"

namespace effnet::explain {
namespace {

using report::element;
using report::Markup;
using report::Page;

constexpr const char* kJourneyStyle = R"(
.panels { display: grid; grid-template-columns: repeat(auto-fill, minmax(max(140px, 17%), 1fr)); gap: 14px; margin: 12px 0 20px }
.panels.large { grid-template-columns: repeat(auto-fill, minmax(min(100%, max(260px, 28%)), 1fr)) }
.panels.wide { grid-template-columns: repeat(auto-fill, minmax(max(260px, 28%), 1fr)); gap: 0 4px; margin-bottom: 0 }
.panels figure { border: 0; border-radius: 0 }
.panels svg, .panels img { display: block; width: 100%; max-width: none; margin: 0 0 4px; fill: currentColor }
.panels figcaption { padding: 0 }
.gaps { stroke: var(--paper); stroke-width: 4 }
.panels.filters { grid-template-columns: repeat(auto-fit, minmax(min(100%, 320px), 1fr)); gap: 14px 40px }
.filters .gaps { stroke-width: 16 }
.scale { display: flex; align-items: center; gap: 6px; white-space: nowrap } .panels .scale img { height: 10px; min-width: 0; margin: 0 }
.diagram a { color: inherit } .whole svg { min-width: 900px }
.squares { image-rendering: pixelated }
.diagram svg { display: block; width: 100%; min-width: 760px; height: auto }
h4 { margin: 20px 0 0; font-size: 16px } h4 small { font-size: 14px; font-weight: 400 }
.answer { margin-bottom: 12px } .answer span { float: right; margin-left: 8px; font-variant-numeric: tabular-nums }
.answer div { height: 8px; min-width: 1px; border-radius: 4px; background: #2f7fd1 }
)";

constexpr int kStemMapPixels = 112, kBlockMapPixels = 64;

Markup panel(const Markup& picture, const std::string& title, const std::string& text) {
  return element("figure", {}, picture + element("figcaption", {}, element("b", {}, title) + text));
}

Markup photograph(const Image& picture, const std::string& description) {
  return element("img", {{"src", report::data_address("image/jpeg", encode_jpeg(picture, 85))}, {"alt", description}});
}

Markup answers(const Journey& journey, const std::vector<std::string>& classes) {
  constexpr size_t kAnswers = 5;
  const std::vector<float>& p = journey.probabilities;
  std::vector<int> order(p.size());
  std::iota(order.begin(), order.end(), 0);
  std::stable_sort(order.begin(), order.end(), [&](int a, int b) { return p[a] > p[b]; });
  Markup list = element("h3", {}, journey.has_findings ? "The likeliest findings" : "The likeliest classes");
  for (size_t place = 0; place < order.size(); ++place) {
    const int k = order[place];
    const bool is_flagged = std::ranges::count(journey.flagged, k) > 0;
    if (place >= kAnswers && !is_flagged) continue;
    const std::string name = classes[k] + (is_flagged ? " (flagged)" : "");
    const Markup bar = element("div", {{"style", fmt::format("width:{:.1f}%", 100 * p[k])}}, {});
    list += element("div", {{"class", "answer"}}, element("span", {}, report::figure_text(p[k])) + name + bar);
  }
  return element("div", {}, list);
}

void add_prediction(Page& page, const Journey& journey, const std::vector<std::string>& classes) {
  const report::HeatMap& evidence = journey.evidence;
  const Markup seen = panel(photograph(journey.picture, "The input"), "What the network sees",
                            fmt::format("{0} × {0} pixels.", journey.picture.width));
  const Markup colours = element(
      "img",
      {{"src", report::data_address("image/png", encode_png(report::heat_colours(1, 96)))}, {"alt", "The scale"}});
  const Markup scale = element("small", {{"class", "scale"}}, "0" + colours + report::peak_text(evidence));
  const Markup heat = panel(
      photograph(report::overlay(journey.picture, evidence), "Grad-CAM") + scale,
      "Grad-CAM for " + classes[journey.target],
      fmt::format(
          "Yellow counts most for this class. The map has only {0} × {0} cells, so it shows regions, not outlines.{1}",
          evidence.width,
          evidence.width > journey.head.at(0).side ? " An earlier block sharpens it, as the last layer has too few."
                                                   : ""));
  page.add(element("div", {{"class", "panels large"}}, seen + heat + answers(journey, classes)));
}

void add_overview(Page& page, const Survey& survey) {
  page.heading("The network");
  page.add(element("div", {{"class", "scroll diagram whole"}}, network_diagram(survey).svg()));
  page.add(element(
      "p", {{"class", "note"}},
      "A box is a layer's output: taller for more pixels, and wider for more channels. MBConv6 k5 s2 expands its "
      "channels 6 times, has 5 × 5 filters, and in the first block of its stage a stride of 2. Click a stage to go "
      "there."));
}

// Where the diagram's link leads.
void add_anchor(Page& page, const std::string& name) { page.add(element("div", {{"id", name}}, {})); }

void add_costs(Page& page, const Survey& survey) {
  const Cost total = survey.total();
  const auto megabytes = [](int64_t bytes) { return rounded_count(bytes) + "B"; };
  const auto milliseconds = [](double ms) { return report::figure_text(ms, report::Kind::ratio) + " ms"; };
  const char* job = survey.job == Job::train ? "to train on an image" : "to classify an image";
  std::vector<report::Tile> tiles{
      {"Parameters", rounded_count(total.parameters)},
      {"Multiply-adds", rounded_count(total.multiply_adds)},
      {fmt::format("Moved {}", job), {megabytes(total.bytes), megabytes(total.unfused_bytes) + " unfused"}}};
  if (survey.timed_batch > 0) {
    tiles.push_back(
        {fmt::format("Time {}", job), {milliseconds(total.ms), milliseconds(total.unfused_ms) + " unfused"}});
  }
  page.heading("Costs");
  page.tiles(tiles);
  page.table(cost_table(survey, Rows::stages));
  page.folded("Every block", [&] {
    report::Table table = cost_table(survey, Rows::stages_and_blocks);
    table.note.clear();
    page.table(table);
  });
}

void add_wide_maps(Page& page, const std::vector<Maps>& sets, const Layer& layer) {
  Markup grids;
  for (const Maps& maps : sets) grids += feature_grid(maps, kStemMapPixels);
  page.add(element("div", {{"class", "panels wide"}}, grids));
  page.add(element(
      "p", {{"class", "note"}},
      fmt::format(
          "The channels that vary most, of {}. Each goes from black for its low values to white for its high ones.",
          shape_text(layer.output, " × "))));
}

void add_stem(Page& page, const Journey& journey, const Layer& stem) {
  add_anchor(page, stem.name);
  page.heading("Stem");
  page.paragraph(
      fmt::format("A full 3×3 convolution at stride 2 turns red, green and blue into {} channels at half the "
                  "size. Trained filters here answer to edges, colours and brightness.",
                  stem.output.back()));
  page.add(element(
      "div", {{"class", "panels filters"}},
      panel(stem_filter_sheet(journey.stem_filters, Colours::all), "The filters",
            "Each is drawn as the patch that excites it most, and scaled to its own largest weight.") +
          panel(stem_filter_sheet(journey.stem_filters, Colours::grey), "The same on a grey image",
                "Orange adds, and blue subtracts. A pale filter compares colours, and finds little in an X-ray.")));
  add_wide_maps(page, journey.stem, stem);
}

Markup maps_panel(const Maps& shown, const std::string& title, int channels) {
  return panel(feature_grid(shown, kBlockMapPixels), title,
               fmt::format("{} of {} channels", shown.channels.size(), channels));
}

Markup block_panels(const kernels::BlockShape& shape, const BlockVisit& visit) {
  const int wide = shape.depthwise.channels;
  Markup panels = maps_panel(visit.expanded, shape.expands ? "After expand" : "Input", wide);
  panels += panel(filter_grid(visit.filters), "Depthwise filters", "Orange adds, blue subtracts");
  panels += maps_panel(visit.filtered, "After depthwise", wide);
  if (!visit.gates.empty()) {
    const auto gates = std::minmax_element(visit.gates.begin(), visit.gates.end());
    panels += panel(gate_grid(visit.gates, visit.filtered.channels) + gate_profile(visit.gates), "Gates",
                    fmt::format("Below, all {}: {:.2f} to {:.2f}", wide, *gates.first, *gates.second));
  }
  return panels +
         maps_panel(visit.output, shape.has_skip ? "After project and skip" : "After project", shape.out_channels);
}

Markup block_panels(const FusedMBConvShape& shape, const BlockVisit& visit) {
  Markup panels = maps_panel(visit.input, "Input", shape.convolution.channels);
  if (shape.projects) panels += maps_panel(visit.expanded, "After expand", shape.convolution.out_channels);
  return panels + maps_panel(visit.output, shape.has_skip ? "Output, with the skip" : "Output", shape.out_channels);
}

void add_block(Page& page, const Layer& layer, const BlockVisit& visit) {
  const std::string facts = fmt::format("{}, {} parameters, {} multiply-adds", layer.operation,
                                        rounded_count(layer.cost.parameters), rounded_count(layer.cost.multiply_adds));
  page.add(element("h4", {{"id", layer.name}}, Markup(layer.name + " ") + element("small", {}, facts)));
  page.add(element("div", {{"class", "scroll diagram"}}, block_diagram(layer).svg()));
  page.add(element("div", {{"class", "panels"}},
                   layer.block ? block_panels(*layer.block, visit) : block_panels(layer.fused_mbconv.value(), visit)));
}

void introduce_blocks(Page& page, const Survey& survey) {
  const auto has = [&](const auto& is_such) { return std::ranges::any_of(survey.layers, is_such); };
  if (has([](const Layer& layer) { return layer.fused_mbconv.has_value(); })) {
    page.paragraph(
        "A Fused-MBConv block filters and widens in one full convolution, and then narrows again. That is more "
        "arithmetic than an MBConv does, but moves less memory.");
  }
  if (!has([](const Layer& layer) { return layer.block.has_value(); })) return;
  const bool has_gates = has([](const Layer& layer) { return layer.block && layer.block->squeezed > 0; });
  page.paragraph(fmt::format(
      "An MBConv block widens its input, filters each channel on its own, {}and narrows again. All its panels but the "
      "last follow the same channels, so each map, under the filter in its place, becomes the next map{}.",
      has_gates ? "lets the whole image open or close each channel's gate, " : "",
      has_gates ? ", and is then multiplied by the gate in its place" : ""));
}

// The first block of each stage is open. The others repeat one shape, and are folded away.
void add_stages(Page& page, const Journey& journey, const Survey& survey) {
  page.heading("Blocks");
  introduce_blocks(page, survey);
  size_t visit = 0;
  for (const Group& stage : groups_of(survey)) {
    if (stage.sum.stage.empty()) continue;
    add_block(page, *stage.layers[0], journey.blocks.at(visit++));
    if (stage.layers.size() == 1) continue;
    page.folded(text::counted(std::ssize(stage.layers) - 1, "more block") + " in this stage", [&] {
      for (size_t i = 1; i < stage.layers.size(); ++i) add_block(page, *stage.layers[i], journey.blocks.at(visit++));
    });
  }
}

void add_head(Page& page, const Journey& journey, const Layer& head) {
  add_anchor(page, head.name);
  page.heading("Head");
  page.paragraph(
      fmt::format("A last 1×1 convolution makes {} channels. The classifier pools each over the image and "
                  "weighs them for every class.",
                  head.output.back()));
  add_wide_maps(page, journey.head, head);
  add_anchor(page, "classifier");
}

report::Series by_block(const std::string& name, const Journey& journey, double BlockVisit::*size, bool logarithm) {
  report::Series series{.name = name, .style = report::Series::dotted_line};
  for (const BlockVisit& visit : journey.blocks) {
    series.points.push_back({series.points.size() + 1.0, logarithm ? std::log10(visit.*size) : visit.*size});
  }
  return series;
}

report::Series running_share(const std::string& name, const Survey& survey, int64_t Cost::*part) {
  report::Series series{.name = name};
  const auto total = static_cast<double>(survey.total().*part);
  double sum = 0;
  for (const Layer& layer : survey.layers) {
    sum += static_cast<double>(layer.cost.*part);
    series.points.push_back({static_cast<double>(series.points.size()), sum / total});
  }
  return series;
}

void add_profiles(Page& page, const Journey& journey, const Survey& survey) {
  using report::Axis;
  const Axis block{.title = "block", .unit = Axis::whole};
  const report::LinePlot gradients{.title = "Gradients of the weights",
                                   .x = block,
                                   .y = {.title = "log10 of the root mean square"},
                                   .series = {by_block("expand", journey, &BlockVisit::expand_gradient, true),
                                              by_block("depthwise", journey, &BlockVisit::depthwise_gradient, true),
                                              by_block("project", journey, &BlockVisit::project_gradient, true)}};
  const report::LinePlot outputs{.title = "Outputs of the blocks",
                                 .x = block,
                                 .y = {.title = "root mean square", .low = 0},
                                 .series = {by_block("output", journey, &BlockVisit::output_size, false)}};
  const report::LinePlot costs{.title = "Where the costs lie",
                               .x = block,
                               .y = {.title = "share so far", .low = 0, .high = 1, .unit = Axis::percent},
                               .series = {running_share("bytes", survey, &Cost::bytes),
                                          running_share("multiply-adds", survey, &Cost::multiply_adds),
                                          running_share("parameters", survey, &Cost::parameters)}};
  page.heading("Gradients and sizes");
  page.figures({{"gradients", draw(gradients),
                 "Of the logit that the heat map explains, with stored batch-norm statistics. A curve that fell "
                 "steeply to the left would mean vanishing gradients."},
                {"outputs", draw(outputs), "Within a stage, each block adds to the output of the one before."},
                {"costs", draw(costs), "Early blocks have the pixels, and late blocks the weights."}});
}

void add_changes(Page& page, const Changes& changes) {
  using report::Axis;
  const auto plot = [&](const char* title, const Axis& y, double BlockChange::*figure) {
    report::Series series{.style = report::Series::dotted_line};
    for (const BlockChange& block : changes.blocks)
      series.points.push_back({1.0 * series.points.size(), block.*figure});
    return draw(report::LinePlot{.title = title,
                                 .x = {.title = "block, from the stem at 0 to the head", .unit = Axis::whole},
                                 .y = y,
                                 .series = {series}});
  };
  const int64_t frozen =
      std::ranges::find_if(changes.blocks, [](const BlockChange& block) { return block.weights > 0; }) -
      changes.blocks.begin();
  page.heading("What training changed");
  page.paragraph(fmt::format("Compared with the weights that it started from, {}. {}", changes.origin,
                             frozen == std::ssize(changes.blocks) ? "No weight of the backbone has moved."
                             : frozen > 0 ? fmt::format("No weight before block {} has moved.", frozen)
                                          : "Every block has moved."));
  page.figures(
      {{"moved", plot("Weights", {.title = "distance moved", .low = 0, .unit = Axis::percent}, &BlockChange::weights),
        "As a share of the length that the block's weights had. A few percent can be enough for a new task."},
       {"shifted",
        plot("Batch-norm statistics", {.title = "shift of the means, in deviations", .low = 0},
             &BlockChange::statistics),
        "The median over the channels. These follow the new images without any gradient."},
       {"similar",
        plot("Outputs for this image", {.title = "correlation, before and after", .high = 1}, &BlockChange::similarity),
        "At 1 a block still computes what it did. Small changes add up from block to block."}});
}

}  // namespace

std::string journey_page(const Journey& journey, const Survey& survey, const std::vector<std::string>& classes,
                         const std::string& image_name, const std::optional<Changes>& changes) {
  Page page("One image through EfficientNet", fmt::format("{}, in {}", image_name, title_of(survey)));
  page.add(element("style", {}, Markup::verbatim(kJourneyStyle)));
  page.notice("This page holds the image and its file's name. If they are a patient's, keep it private.");
  add_prediction(page, journey, classes);
  add_overview(page, survey);
  if (changes) add_changes(page, *changes);
  add_stem(page, journey, survey.layers.front());
  add_stages(page, journey, survey);
  add_head(page, journey, survey.layers.at(journey.blocks.size() + 1));
  add_profiles(page, journey, survey);
  add_costs(page, survey);
  return page.html();
}

}  // namespace effnet::explain
