#include "effnet/data/image/hsv_statistics.h"

#include <algorithm>
#include <cmath>

namespace effnet {
namespace {

using LevelCounts = std::array<int64_t, 256>;

// Value is the brightest channel and saturation the channels' spread as a share of it. Hue goes round the colour wheel
// from red over green (85) and blue (170). Both are rounded down.
std::array<int, 3> to_hsv(int red, int green, int blue) {
  const int value = std::max({red, green, blue}), spread = value - std::min({red, green, blue});
  if (spread == 0) return {0, 0, value};
  const int turn = 6 * spread;
  int angle = 4 * spread + red - green;
  if (green == value) angle = 2 * spread + blue - red;
  if (red == value) angle = green - blue + (green < blue ? turn : 0);
  return {255 * angle / turn, 255 * spread / value, value};
}

std::array<double, 6> statistics_of(const LevelCounts& counts, double pixels) {
  const auto moment = [&](double centre, int power) {
    double sum = 0;
    for (int level = 0; level < std::ssize(counts); ++level) {
      if (counts[level] > 0) sum += counts[level] * std::pow(level - centre, power);
    }
    return sum / pixels;
  };
  const double mean = moment(0, 1), deviation = std::sqrt(moment(mean, 2));
  const auto [least, most] = std::ranges::minmax(counts);
  return {mean,
          deviation,
          deviation > 0 ? moment(mean, 3) / std::pow(deviation, 3) : 0,
          deviation > 0 ? moment(mean, 4) / std::pow(deviation, 4) - 3 : 0,
          least / pixels,
          most / pixels};
}

}  // namespace

std::array<float, kHsvStatistics> hsv_statistics(const Image& image) {
  const int64_t pixels = int64_t{image.height} * image.width;
  std::array<LevelCounts, 3> counts{};
  if (image.channels == 1) {
    counts[0][0] = counts[1][0] = pixels;
    for (const uint8_t value : image.pixels) ++counts[2][value];
  } else {
    for (size_t at = 0; at < image.pixels.size(); at += 3) {
      const std::array<int, 3> hsv = to_hsv(image.pixels[at], image.pixels[at + 1], image.pixels[at + 2]);
      for (int channel = 0; channel < 3; ++channel) ++counts[channel][hsv[channel]];
    }
  }
  std::array<float, kHsvStatistics> statistics{};
  auto next = statistics.begin();
  for (const LevelCounts& channel : counts) next = std::ranges::copy(statistics_of(channel, pixels), next).out;
  return statistics;
}

std::vector<std::string> hsv_statistic_names() {
  std::vector<std::string> names;
  for (const char* channel : {"hue_", "saturation_", "value_"}) {
    for (const char* statistic : {"mean", "deviation", "skewness", "kurtosis", "histogram_min", "histogram_max"}) {
      names.push_back(std::string(channel) + statistic);
    }
  }
  return names;
}

}  // namespace effnet
