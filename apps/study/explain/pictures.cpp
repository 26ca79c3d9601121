#include "effnet/apps/study/explain/pictures.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "effnet/apps/study/explain/summary.h"
#include "effnet/data/image/resize.h"

namespace effnet::explain {
namespace {

using report::Attribute;
using report::element;
using report::Markup;

constexpr int kAcross = 3, kCell = 100;  // of a grid, and a cell's side in its units
static_assert(kAcross * kAcross == kShownChannels);
constexpr const char *kBlue = "#2f7fd1", *kOrange = "#e8871e", *kGreen = "#17a07c";

Markup centred_text(double x, double y, const std::string& text, std::vector<Attribute> style = {}) {
  style.insert(style.end(), {{"x", x}, {"y", y}, {"text-anchor", "middle"}});
  return element("text", style, text);
}

// ---- Grids

double cell_x(size_t place) { return kCell * static_cast<int>(place % kAcross); }
double cell_y(size_t place) { return kCell * static_cast<int>(place / kAcross); }

Markup grid_of(const std::string& description, const Markup& content) {
  const Markup gaps = element("path", {{"class", "gaps"}, {"d", "M100 0v300M200 0v300M0 100h300M0 200h300"}});
  return element("svg", {{"viewBox", "0 0 300 300"}, {"role", "img"}, {"aria-label", description}},
                 element("title", {}, description) + content + gaps);
}

std::string channel_list(const std::vector<int>& channels) {
  std::string list;
  for (const int channel : channels) list += fmt::format("{} {}", list.empty() ? "Channels" : ",", channel);
  return list;
}

// Small maps keep their exact pixels, and show as squares. JPEG keeps the large ones to a few kilobytes.
Markup tiled(const std::vector<Image>& tiles, const std::vector<int>& channels) {
  constexpr int kSmallestJpegTile = 24;
  const int side = tiles.at(0).width, colours = tiles[0].channels;
  Image sheet = Image::black(kAcross * side, kAcross * side, colours);
  for (int i = 0; i < std::ssize(tiles); ++i) {
    for (int y = 0; y < side; ++y) {
      std::copy_n(tiles[i].row(y), side * colours, sheet.row(i / kAcross * side + y) + i % kAcross * side * colours);
    }
  }
  const bool is_small = side < kSmallestJpegTile;
  const std::string address = is_small ? report::data_address("image/png", encode_png(sheet))
                                       : report::data_address("image/jpeg", encode_jpeg(sheet, 80));
  return grid_of(channel_list(channels), element("image", {{"href", address},
                                                           {"class", is_small ? "squares" : "smooth"},
                                                           {"width", kAcross * kCell},
                                                           {"height", kAcross * kCell}}));
}

// Not a number becomes 0.
uint8_t level(double share) { return share > 0 ? static_cast<uint8_t>(std::lround(255 * std::min(share, 1.0))) : 0; }

// Zero padding drives the border far out in some channels, so the scale leaves out a hundredth at each end.
Image grey_tile(const std::vector<float>& values, int side) {
  std::vector<float> sorted = values;
  std::erase_if(sorted, [](float value) { return !std::isfinite(value); });
  std::sort(sorted.begin(), sorted.end());
  Image tile = Image::black(side, side, 1);
  if (sorted.empty()) return tile;
  const size_t clipped = sorted.size() / 100;
  const double low = sorted[clipped], high = sorted[sorted.size() - 1 - clipped];
  for (size_t i = 0; i < values.size(); ++i) tile.pixels[i] = high > low ? level((values[i] - low) / (high - low)) : 0;
  return tile;
}

Image signed_tile(const std::vector<float>& values, int side) {
  constexpr std::array<double, 3> kAbove{0.91, 0.47, 0.05}, kBelow{0.13, 0.44, 0.78};
  constexpr double kZero = 0.94;
  float largest = 1e-30F;
  for (const float value : values) largest = std::max(largest, std::abs(value));
  Image tile = Image::black(side, side, 3);
  for (size_t i = 0; i < tile.pixels.size(); ++i) {
    const double share = values[i / 3] / largest;
    tile.pixels[i] = level(std::lerp(kZero, (share > 0 ? kAbove : kBelow)[i % 3], std::abs(share)));
  }
  return tile;
}

// ---- The diagram

constexpr double kPitch = 205, kFirstBox = 60, kAxis = 76;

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

}  // namespace

Markup feature_grid(const Maps& maps, int most_pixels) {
  std::vector<Image> tiles;
  for (const std::vector<float>& values : maps.values) {
    const Image tile = grey_tile(values, maps.side);
    tiles.push_back(maps.side > most_pixels ? resize(tile, most_pixels, most_pixels) : tile);
  }
  return tiled(tiles, maps.channels);
}

Markup filter_grid(const Maps& filters) {
  std::vector<Image> tiles;
  tiles.reserve(filters.values.size());
  for (const std::vector<float>& values : filters.values) tiles.push_back(signed_tile(values, filters.side));
  return tiled(tiles, filters.channels);
}

Markup gate_grid(const std::vector<float>& gates, const std::vector<int>& channels) {
  Markup cells = element("rect", {{"width", "100%"}, {"height", "100%"}, {"opacity", 0.07}});
  for (size_t i = 0; i < channels.size(); ++i) {
    const double gate = gates[channels[i]], x = cell_x(i), y = cell_y(i);
    cells += element("rect", {{"x", x},
                              {"y", y + kCell * (1 - gate)},
                              {"width", kCell},
                              {"height", kCell * gate},
                              {"fill", kGreen},
                              {"opacity", 0.55}});
    cells += centred_text(x + kCell / 2.0, y + 58, fmt::format("{:.2f}", gate), {{"font-size", 24}});
  }
  return grid_of(channel_list(channels), cells);
}

Markup gate_profile(std::vector<float> gates) {
  constexpr int kSteps = 100, kHeight = 44;
  std::sort(gates.begin(), gates.end());
  std::string outline = fmt::format("M0 {}", kHeight);
  for (int step = 0; step < kSteps; ++step) {
    const float gate = gates[step * (gates.size() - 1) / (kSteps - 1)];
    outline += fmt::format("V{:.1f}h3", kHeight * (1 - gate));
  }
  return element("svg", {{"viewBox", "0 0 300 44"}, {"role", "img"}, {"aria-label", "All gates, in rising order"}},
                 element("rect", {{"width", "100%"}, {"height", "100%"}, {"opacity", 0.07}}) +
                     element("path", {{"d", outline + fmt::format("V{}z", kHeight)}, {"fill", kGreen}}));
}

report::Drawing block_diagram(const kernels::BlockShape& block, Activation activation) {
  const kernels::Window& w = block.depthwise;
  const auto place = [&](int step) { return kFirstBox + kPitch * step; };
  const Box expanded{place(1), w.input(), w.height, kOrange};
  const Box input =
      block.expands ? Box{place(0), block.input(), w.height, kBlue} : Box{place(1), w.input(), w.height, kBlue};
  const Box filtered{place(2), w.output(), w.out_height, kOrange},
      gated{place(block.squeezed > 0 ? 3 : 2), w.output(), w.out_height, kOrange};
  const Box output{place(4), block.output(), w.out_height, kBlue};

  const std::string finish = "norm, " + to_string(activation);
  Markup shapes = input.shapes() + filtered.shapes() + output.shapes();
  if (block.expands) shapes += expanded.shapes() + arrow(input, expanded, "expand 1×1", finish);
  shapes += arrow(expanded, filtered, fmt::format("depthwise {0}×{0}", w.kernel_width),
                  w.stride > 1 ? fmt::format("stride {}, {}", w.stride, finish) : finish);
  if (block.squeezed > 0)
    shapes += gated.shapes() +
              arrow(filtered, gated, "squeeze-excite", fmt::format("{0} → {1} → {0}", w.channels, block.squeezed));
  shapes += arrow(gated, output, "project 1×1", "norm");
  if (block.has_skip) shapes += skip_connection(input, output);
  return {
      .title = "The block's tensors and operations", .width = place(4) + kFirstBox, .height = 144, .shapes = shapes};
}

}  // namespace effnet::explain
