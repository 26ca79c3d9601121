#include "effnet/apps/study/explain/diagrams.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "effnet/apps/study/explain/pictures.h"
#include "effnet/apps/study/explain/summary.h"

namespace effnet::explain {
namespace {

using report::element;
using report::Markup;

// ---- A block

constexpr double kPitch = 205, kFirstBox = 60, kAxis = 76;

double box_place(int step) { return kFirstBox + kPitch * step; }

struct Box {
  double x;
  kernels::Extent extent;
  int side;
  const char* colour;

  double half_width() const { return 2 + 0.75 * std::sqrt(std::min(extent.channels, 4096)); }
  double half_height() const { return std::min(40.0, 2 + 3.2 * std::sqrt(side)); }

  Markup shapes() const {
    return element("rect", {{"x", x - half_width()},
                            {"y", kAxis - half_height()},
                            {"width", 2 * half_width()},
                            {"height", 2 * half_height()},
                            {"rx", 3},
                            {"fill", colour}}) +
           centred_text(x, kAxis + 58, shape_text({side, side, extent.channels}, " × "), {{"font-weight", "600"}});
  }
};

Markup stroke(const std::string& path) {
  return element("path", {{"d", path}, {"fill", "none"}, {"stroke", "currentColor"}, {"stroke-width", 1.4}});
}

Markup arrow(const Box& from, const Box& to, const std::string& above, const std::string& below) {
  const double start = from.x + from.half_width() + 4, end = to.x - to.half_width() - 4, middle = (start + end) / 2;
  return stroke(fmt::format("M{:.1f} {}H{:.1f}m-7 -4l7 4l-7 4", start, kAxis, end)) +
         centred_text(middle, kAxis - 9, above, {{"font-size", 13}}) +
         centred_text(middle, kAxis + 18, below, {{"opacity", 0.72}});
}

Markup skip_connection(const Box& from, const Box& to) {
  constexpr double kTop = 22;
  const double start = kAxis - from.half_height() - 3, end = kAxis - to.half_height() - 3;
  return stroke(fmt::format("M{} {:.1f}V{}H{}V{:.1f}m-4 -7l4 7l4 -7", from.x, start, kTop, to.x, end)) +
         centred_text((from.x + to.x) / 2, kTop - 7, "skip: the input is added to the output");
}

Markup mbconv_shapes(const kernels::BlockShape& block) {
  const kernels::Window& w = block.depthwise;
  const Box expanded{box_place(1), w.input(), w.height, kOrange};
  const Box input =
      block.expands ? Box{box_place(0), block.input(), w.height, kBlue} : Box{box_place(1), w.input(), w.height, kBlue};
  const Box filtered{box_place(2), w.output(), w.out_height, kOrange},
      gated{box_place(block.squeezed > 0 ? 3 : 2), w.output(), w.out_height, kOrange};
  const Box output{box_place(4), block.output(), w.out_height, kBlue};

  const std::string finish = "norm, " + to_string(block.activation);
  Markup shapes = input.shapes() + filtered.shapes() + output.shapes();
  if (block.expands) shapes += expanded.shapes() + arrow(input, expanded, "expand 1×1", finish);
  shapes += arrow(expanded, filtered, fmt::format("depthwise {0}×{0}", w.kernel_width),
                  w.stride > 1 ? fmt::format("stride {}, {}", w.stride, finish) : finish);
  if (block.squeezed > 0)
    shapes += gated.shapes() +
              arrow(filtered, gated, "squeeze-excite", fmt::format("{0} → {1} → {0}", w.channels, block.squeezed));
  shapes += arrow(gated, output, "project 1×1", "norm");
  if (block.has_skip) shapes += skip_connection(input, output);
  return shapes;
}

Markup fused_mbconv_shapes(const FusedMBConvShape& block, Activation activation) {
  const kernels::Window& w = block.convolution;
  const Box input{box_place(0), w.input(), w.height, kBlue}, output{box_place(4), block.output(), w.out_height, kBlue};
  const Box expanded = block.projects ? Box{box_place(2), w.output(), w.out_height, kOrange} : output;
  const std::string stride = w.stride > 1 ? fmt::format("stride {}, ", w.stride) : "";
  Markup shapes =
      input.shapes() + output.shapes() +
      arrow(input, expanded, fmt::format("{0} {1}×{1}", block.projects ? "expand" : "convolution", w.kernel_width),
            stride + "norm, " + to_string(activation));
  if (block.projects) shapes += expanded.shapes() + arrow(expanded, output, "project 1×1", "norm");
  return block.has_skip ? shapes + skip_connection(input, output) : shapes;
}

// ---- The network

constexpr double kColumn = 100, kMiddle = 88, kCaptions = 168, kBars = 212, kBarPitch = 20;

// A box for each output, [side][side][channels] or just [values], side by side about x.
Markup outputs_at(double x, const std::vector<Shape>& outputs, double image_side, const char* colour) {
  constexpr double kRoom = 76, kTallest = 120;
  const Shape& shape = outputs.front();
  const auto count = static_cast<double>(outputs.size()), channels = static_cast<double>(shape.back());
  const double height = std::max(4.0, kTallest * std::sqrt((shape.size() > 1 ? shape[0] : 1) / image_side));
  const double pitch = std::min(kRoom / count, 4 + std::sqrt(channels)), gap = std::min(3.0, pitch / 3);
  Markup boxes;
  for (int i = 0; i < std::ssize(outputs); ++i) {
    boxes += element("rect", {{"x", x + (i - count / 2) * pitch + gap / 2},
                              {"y", kMiddle - height / 2},
                              {"width", pitch - gap},
                              {"height", height},
                              {"rx", 1.5},
                              {"fill", colour}});
  }
  return boxes + centred_text(x, kCaptions, shape_text(shape, "×"), {{"font-weight", "600"}});
}

Markup share_bar(double x, int row, int64_t part, int64_t whole) {
  constexpr double kWidth = 84, kHeight = 16;
  const double share = static_cast<double>(part) / static_cast<double>(whole), top = kBars + row * kBarPitch;
  const auto bar = [&](double width, const char* colour, double opacity) {
    return element("rect", {{"x", x - kWidth / 2},
                            {"y", top},
                            {"width", width},
                            {"height", kHeight},
                            {"fill", colour},
                            {"opacity", opacity}});
  };
  return bar(kWidth, "currentColor", 0.06) + bar(share * kWidth, kOrange, 0.7) +
         element("text", {{"x", x + kWidth / 2 - 3}, {"y", top + 12}, {"text-anchor", "end"}, {"font-size", 11}},
                 fmt::format("{:.0f}%", 100 * share));
}

Markup column_of(const Group& group, double x, const Survey& survey) {
  const Layer& first = *group.layers.front();
  const bool is_stage = !first.stage.empty();
  std::vector<Shape> outputs;
  outputs.reserve(group.layers.size());
  for (const Layer* layer : group.layers) outputs.push_back(layer->output);
  Markup shapes = centred_text(x, 16, is_stage ? first.stage : first.name, {{"font-size", 13}});
  shapes += outputs_at(x, outputs, survey.architecture.size, first.block ? kBlue : (is_stage ? kGreen : kGrey));

  // "MBConv6 k3 s2, ReLU6" takes two lines, and the block's own heading has the rest.
  const std::string operation = is_stage ? first.operation.substr(0, first.operation.find(',')) : first.operation;
  const size_t space = std::min(operation.find(' '), operation.size());
  const std::string repeats = group.layers.size() > 1 ? fmt::format(", {} blocks", group.layers.size()) : "";
  const std::vector<report::Attribute> quiet{{"opacity", 0.72}, {"font-size", 11}};
  shapes += centred_text(x, kCaptions + 16, operation.substr(0, space), quiet) +
            centred_text(x, kCaptions + 30, operation.substr(space) + repeats, quiet);

  const Cost total = survey.total();
  for (int row = 0; const auto part : {&Cost::parameters, &Cost::multiply_adds, &Cost::bytes})
    shapes += share_bar(x, row++, group.sum.cost.*part, total.*part);
  return element("a", {{"href", "#" + first.name}}, shapes);
}

}  // namespace

report::Drawing network_diagram(const Survey& survey) {
  const int64_t side = survey.architecture.size;
  double x = kColumn / 2;
  Markup shapes = centred_text(x, 16, "image", {{"font-size", 13}}) + outputs_at(x, {{side, side, 3}}, side, kGrey);
  for (int row = 0; const char* name : {"parameters", "multiply-adds", "bytes moved"})
    shapes +=
        element("text", {{"x", kColumn - 2}, {"y", kBars + 12 + kBarPitch * row++}, {"text-anchor", "end"}}, name);
  for (const Group& group : groups_of(survey)) {
    shapes += stroke(fmt::format("M{} {}h14m-5 -4l5 4l-5 4", x + kColumn / 2 - 7, kMiddle));
    shapes += column_of(group, x += kColumn, survey);
  }
  return {.title = "The whole network", .width = x + kColumn / 2, .height = kBars + 3 * kBarPitch, .shapes = shapes};
}

report::Drawing block_diagram(const Layer& layer) {
  return {.title = "The block's tensors and operations",
          .width = box_place(4) + kFirstBox,
          .height = 144,
          .shapes = layer.block ? mbconv_shapes(*layer.block)
                                : fused_mbconv_shapes(layer.fused_mbconv.value(), layer.activation)};
}

}  // namespace effnet::explain
