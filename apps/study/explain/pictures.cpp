#include "effnet/apps/study/explain/pictures.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "effnet/data/image/resize.h"

namespace effnet::explain {
namespace {

using report::element;
using report::Markup;

constexpr int kAcross = 3, kCell = 100;  // of a grid, and a cell's side in its units
static_assert(kAcross * kAcross == kShownChannels);

double cell_x(size_t place) { return kCell * static_cast<int>(place % kAcross); }
double cell_y(size_t place) { return kCell * static_cast<int>(place / kAcross); }

Markup grid_of(const std::string& description, const Markup& content, int columns = kAcross, int rows = kAcross) {
  const int width = columns * kCell, height = rows * kCell;
  std::string gaps;
  for (int x = kCell; x < width; x += kCell) gaps += fmt::format("M{} 0v{}", x, height);
  for (int y = kCell; y < height; y += kCell) gaps += fmt::format("M0 {}h{}", y, width);
  return element("svg",
                 {{"viewBox", fmt::format("0 0 {} {}", width, height)}, {"role", "img"}, {"aria-label", description}},
                 element("title", {}, description) + content + element("path", {{"class", "gaps"}, {"d", gaps}}));
}

std::string channel_list(const std::vector<int>& channels) {
  std::string list;
  for (const int channel : channels) list += fmt::format("{} {}", list.empty() ? "Channels" : ",", channel);
  return list;
}

// Small maps keep their exact pixels, and show as squares. JPEG keeps the large ones to a few kilobytes.
Markup sheet_of(const std::vector<Image>& tiles, int columns, const std::string& description) {
  constexpr int kSmallestJpegTile = 24;
  const int side = tiles.at(0).width, colours = tiles[0].channels;
  const int rows = kernels::ceil_div(static_cast<int>(tiles.size()), columns);
  Image sheet = Image::black(rows * side, columns * side, colours);
  for (int i = 0; i < std::ssize(tiles); ++i) {
    for (int y = 0; y < side; ++y) {
      std::copy_n(tiles[i].row(y), side * colours, sheet.row(i / columns * side + y) + i % columns * side * colours);
    }
  }
  const bool is_small = side < kSmallestJpegTile;
  const std::string address = is_small ? report::data_address("image/png", encode_png(sheet))
                                       : report::data_address("image/jpeg", encode_jpeg(sheet, 80));
  const Markup image = element(
      "image", {{"href", address}, {"class", is_small ? "squares" : "smooth"}, {"width", "100%"}, {"height", "100%"}});
  return grid_of(description, image, columns, rows);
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

float largest_size(const std::vector<float>& values) {
  float largest = 1e-30F;
  for (const float value : values) largest = std::max(largest, std::abs(value));
  return largest;
}

Image signed_tile(const std::vector<float>& values, int side, float largest) {
  constexpr std::array<double, 3> kAbove{0.91, 0.47, 0.05}, kBelow{0.13, 0.44, 0.78};
  constexpr double kZero = 0.94;
  Image tile = Image::black(side, side, 3);
  for (size_t i = 0; i < tile.pixels.size(); ++i) {
    const double share = values[i / 3] / largest;
    tile.pixels[i] = level(std::lerp(kZero, (share > 0 ? kAbove : kBelow)[i % 3], std::abs(share)));
  }
  return tile;
}

// The weights of red, green and blue as those colours: the patch that excites the filter most. Zero is a middling grey.
Image colour_tile(const std::vector<float>& weights, int side) {
  const float largest = largest_size(weights);
  Image tile = Image::black(side, side, 3);
  for (size_t i = 0; i < weights.size(); ++i) tile.pixels[i] = level(0.5 + 0.5 * weights[i] / largest);
  return tile;
}

// A grey pixel meets the sum of the three weights. On the scale of the largest sum that they could make.
Image grey_response_tile(const std::vector<float>& weights, int side) {
  std::vector<float> sums(weights.size() / 3), sizes(sums.size());
  for (size_t i = 0; i < weights.size(); ++i) {
    sums[i / 3] += weights[i];
    sizes[i / 3] += std::abs(weights[i]);
  }
  return signed_tile(sums, side, largest_size(sizes));
}

}  // namespace

Markup centred_text(double x, double y, const std::string& text, std::vector<report::Attribute> style) {
  style.insert(style.end(), {{"x", x}, {"y", y}, {"text-anchor", "middle"}});
  return element("text", style, text);
}

Markup feature_grid(const Maps& maps, int most_pixels) {
  std::vector<Image> tiles;
  for (const std::vector<float>& values : maps.values) {
    const Image tile = grey_tile(values, maps.side);
    tiles.push_back(maps.side > most_pixels ? resize(tile, most_pixels, most_pixels) : tile);
  }
  return sheet_of(tiles, kAcross, channel_list(maps.channels));
}

Markup filter_grid(const Maps& filters) {
  std::vector<Image> tiles;
  tiles.reserve(filters.values.size());
  for (const std::vector<float>& values : filters.values)
    tiles.push_back(signed_tile(values, filters.side, largest_size(values)));
  return sheet_of(tiles, kAcross, channel_list(filters.channels));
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

Markup stem_filter_sheet(const Maps& filters, Colours colours) {
  constexpr int kColumns = 8;  // a stem's channels are a multiple of it
  std::vector<Image> tiles;
  tiles.reserve(filters.values.size());
  for (const std::vector<float>& weights : filters.values)
    tiles.push_back((colours == Colours::all ? colour_tile : grey_response_tile)(weights, filters.side));
  return sheet_of(tiles, kColumns, "The stem's filters");
}

}  // namespace effnet::explain
