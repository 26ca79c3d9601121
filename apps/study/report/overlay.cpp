#include "effnet/apps/study/report/overlay.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "effnet/data/image/resize.h"
#include "effnet/kernels/platform/error.h"

namespace effnet::report {
namespace {

// Matplotlib's "inferno" at every eighth. Its lightness rises steadily, so that it shows no edges where the map has
// none, as a rainbow does, and it survives colour blindness and grey printing.
constexpr std::array<std::array<float, 3>, 9> kHeatColours = {{{0, 0, 4},
                                                               {33, 12, 74},
                                                               {87, 16, 110},
                                                               {138, 34, 106},
                                                               {188, 55, 84},
                                                               {228, 90, 49},
                                                               {249, 142, 9},
                                                               {249, 203, 53},
                                                               {252, 255, 164}}};
constexpr float kMostOpacity = 0.6F;
constexpr int kIllustrationSide = 256;

// The four cells around a pixel, and their weights in a Catmull-Rom spline. Straight lines between 7 x 7 cells would
// show as a cross through every peak.
struct Taps {
  std::array<int, 4> cells;
  std::array<float, 4> weights;

  float sum(const float* values, int stride) const {
    float total = 0;
    for (int i = 0; i < 4; ++i) total += weights[i] * values[cells[i] * stride];
    return total;
  }
};

Taps taps_at(int pixel, int pixels, int cells) {
  const float position = (pixel + 0.5F) * cells / pixels - 0.5F;  // cells' centres are at whole numbers
  const float before = std::floor(position), t = position - before;
  Taps taps = {.weights = {((2 - t) * t - 1) * t / 2, ((3 * t - 5) * t * t + 2) / 2, ((4 - 3 * t) * t + 1) * t / 2,
                           (t - 1) * t * t / 2}};
  for (int i = 0; i < 4; ++i) taps.cells[i] = std::clamp(static_cast<int>(before) - 1 + i, 0, cells - 1);
  return taps;
}

// It runs for every pixel, where std::lerp and std::lround would take most of the time.
void tint(uint8_t* pixel, float heat) {
  const float place = heat * (kHeatColours.size() - 1), opacity = kMostOpacity * std::min(1.F, 2 * heat);
  const int below = std::min<int>(static_cast<int>(place), kHeatColours.size() - 2);
  const float beyond = place - below;
  for (int c = 0; c < 3; ++c) {
    const float colour = kHeatColours[below][c] + beyond * (kHeatColours[below + 1][c] - kHeatColours[below][c]);
    const double blend = pixel[c] + opacity * (colour - pixel[c]);
    pixel[c] =
        static_cast<uint8_t>(blend + 0.5);  // NOLINT(bugprone-incorrect-roundings): it is a float, and not negative
  }
}

}  // namespace

Image overlay(const Image& picture, const HeatMap& map) {
  if (map.height < 1 || map.width < 1 || map.values.size() != static_cast<size_t>(map.height) * map.width) {
    throw Error(fmt::format("a heat map of {} x {} cannot have {} values", map.height, map.width, map.values.size()));
  }
  std::vector<float> heat = map.values;
  for (float& value : heat) value = std::isfinite(value) ? std::max(value, 0.F) : 0;
  const float peak = *std::max_element(heat.begin(), heat.end());
  Image tinted = to_rgb(picture);
  if (peak == 0) return tinted;
  for (float& value : heat) value /= peak;

  std::vector<Taps> across(picture.width);
  for (int x = 0; x < picture.width; ++x) across[x] = taps_at(x, picture.width, map.width);
  std::vector<float> line(map.width);
  for (int y = 0; y < picture.height; ++y) {
    const Taps down = taps_at(y, picture.height, map.height);
    for (int cell = 0; cell < map.width; ++cell) line[cell] = down.sum(&heat[cell], map.width);
    for (int x = 0; x < picture.width; ++x) {
      tint(tinted.row(y) + 3 * x, std::clamp(across[x].sum(line.data(), 1), 0.F, 1.F));
    }
  }
  return tinted;
}

Illustration illustrate(int64_t image, const Image& picture, const HeatMap& map) {
  const int side = std::max({picture.height, picture.width, kIllustrationSide});
  const auto shrunk = [&](int length) { return std::max(1, length * kIllustrationSide / side); };
  const Image small = resize(picture, shrunk(picture.height), shrunk(picture.width));
  return {.image = image, .plain = encode_jpeg(small, 80), .overlaid = encode_jpeg(overlay(small, map), 80)};
}

}  // namespace effnet::report
