// 18 numbers that describe a picture by its colours alone, wherever they lie. For each of hue, saturation and value,
// as whole numbers from 0 to 255:
//
//   mean, deviation    of the pixels
//   skewness           mean of z^3, where z = (pixel - mean) / deviation
//   kurtosis           mean of z^4, less the 3 of a normal distribution
//   histogram_min      the smallest and the largest share of the pixels that one of the 256 levels has
//   histogram_max
//
// A constant channel, such as the hue and the saturation of a grey picture, has a skewness and a kurtosis of 0.
#pragma once

#include <array>
#include <string>
#include <vector>

#include "effnet/data/image/image.h"

namespace effnet {

constexpr int kHsvStatistics = 18;

std::array<float, kHsvStatistics> hsv_statistics(const Image& image);

// "hue_mean", "hue_deviation", ..., "value_histogram_max"
std::vector<std::string> hsv_statistic_names();

}  // namespace effnet
