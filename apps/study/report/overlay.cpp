#include "effnet/apps/study/report/overlay.h"

#include <fmt/core.h>
#include <stb_easy_font.h>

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

float peak_of(const HeatMap& map) {
  float peak = 0;
  for (const float value : map.values) peak = std::isfinite(value) ? std::max(peak, value) : peak;
  return peak;
}

// One question mark for each letter that the font lacks, and three dots for what does not fit.
std::string in_font(const std::string& text, int width) {
  std::string shown;
  for (const unsigned char byte : text) {
    const bool continues_letter = (byte & 0xc0) == 0x80;  // in UTF-8
    if (!continues_letter) shown += byte >= ' ' && byte <= '~' ? static_cast<char>(byte) : '?';
  }
  if (stb_easy_font_width(shown.data()) <= width) return shown;
  shown.resize(std::min<size_t>(shown.size(), width));
  while (!shown.empty() && stb_easy_font_width((shown + "...").data()) > width) shown.pop_back();
  return shown + "...";
}

// In white. stb makes letters of rectangles, and gives each one's corners clockwise from the top left.
void write_text(Image& image, int top, int left, std::string text) {
  struct Corner {
    float x, y, z, colour;
  };
  constexpr size_t kMostRectanglesOfLetter = 16;
  std::vector<std::array<Corner, 4>> rectangles(text.size() * kMostRectanglesOfLetter);
  rectangles.resize(stb_easy_font_print(left, top, text.data(), nullptr, rectangles.data(),
                                        static_cast<int>(rectangles.size() * sizeof(rectangles[0]))));
  for (const auto& corners : rectangles) {
    const int from = static_cast<int>(corners[0].x), to = std::min(static_cast<int>(corners[2].x), image.width);
    for (int y = static_cast<int>(corners[0].y); y < corners[2].y && from < to; ++y)
      std::fill_n(image.row(y) + 3 * from, 3 * (to - from), 255);
  }
}

void paste(const Image& part, Image& whole, int top, int left) {
  for (int y = 0; y < part.height; ++y) std::copy_n(part.row(y), 3 * part.width, whole.row(top + y) + 3 * left);
}

Image legend(const HeatMap& map, const std::string& label, int width) {
  constexpr int kHeight = 34, kMargin = 6, kScaleTop = 20, kBarLeft = 16, kBarWidth = 96, kBarHeight = 8;
  Image strip = Image::black(kHeight, width, 3);
  write_text(strip, kMargin, kMargin, in_font(label, width - 2 * kMargin));
  write_text(strip, kScaleTop, kMargin, "0");
  paste(heat_colours(kBarHeight, kBarWidth), strip, kScaleTop, kBarLeft);
  write_text(strip, kScaleTop, kBarLeft + kBarWidth + 4, peak_text(map));
  return strip;
}

}  // namespace

Image overlay(const Image& picture, const HeatMap& map) {
  if (map.height < 1 || map.width < 1 || map.values.size() != static_cast<size_t>(map.height) * map.width) {
    throw Error(fmt::format("a heat map of {} x {} cannot have {} values", map.height, map.width, map.values.size()));
  }
  const float peak = peak_of(map);
  Image tinted = to_rgb(picture);
  if (peak == 0) return tinted;
  std::vector<float> heat = map.values;
  for (float& value : heat) value = std::isfinite(value) ? std::max(value, 0.F) / peak : 0;
  for (size_t i = 0; picture.channels == 3 && i < tinted.pixels.size();
       i += 3) {  // its own colours could pass for heat
    uint8_t* const pixel = &tinted.pixels[i];
    std::fill_n(pixel, 3, (77 * pixel[0] + 150 * pixel[1] + 29 * pixel[2]) >> 8);
  }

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

Image heat_colours(int height, int width) {
  constexpr uint8_t kGrey = 96;
  Image bar{height, width, 3, std::vector<uint8_t>(size_t{3} * height * width, kGrey)};
  for (int i = 0; i < height * width; ++i) tint(&bar.pixels[3 * i], i % width / std::max(1.F, width - 1.F));
  return bar;
}

std::string peak_text(const HeatMap& map) {
  const float peak = peak_of(map);
  return peak > 0 ? fmt::format("{:.2g} logits a cell", peak) : "0: no evidence";
}

Image with_legend(const Image& overlaid, const HeatMap& map, const std::string& label) {
  const Image picture = to_rgb(overlaid);
  const int width = std::max(picture.width, kLegendWidth), zoom = std::min(2, width / kLegendWidth);
  const Image strip = legend(map, label, width / zoom);
  Image whole = Image::black(picture.height + zoom * strip.height, width, 3);
  paste(picture, whole, 0, 0);
  for (int y = 0; y < zoom * strip.height; ++y) {
    for (int x = 0; x < zoom * strip.width; ++x)
      std::copy_n(strip.row(y / zoom) + 3 * (x / zoom), 3, whole.row(picture.height + y) + 3 * x);
  }
  return whole;
}

Illustration illustrate(int64_t image, const Image& picture, const HeatMap& map) {
  const int side = std::max({picture.height, picture.width, kIllustrationSide});
  const auto shrunk = [&](int length) { return std::max(1, length * kIllustrationSide / side); };
  const Image small = resize(picture, shrunk(picture.height), shrunk(picture.width));
  return {.image = image, .plain = encode_jpeg(small, 80), .overlaid = encode_jpeg(overlay(small, map), 80)};
}

}  // namespace effnet::report
