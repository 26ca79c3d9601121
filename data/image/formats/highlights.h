// A deep picture is scaled by its brightest value. But a marker is often burnt in at the top of the file's range, and a
// detector has hot pixels, and by those the picture itself would come out black.
#pragma once

#include <algorithm>
#include <cmath>
#include <limits>
#include <span>
#include <vector>

namespace effnet::formats {

struct ValueRange {
  double least = std::numeric_limits<double>::infinity(), greatest = -least;

  void include(double value) {
    least = std::min(least, value);
    greatest = std::max(greatest, value);
  }
};

// The range of all but the darkest and the brightest 3%, judged by a sample.
template <class Value>
ValueRange bulk_of(std::span<const Value> values) {
  std::vector<double> sample;
  for (size_t i = 0, stride = values.size() / 10'000 | 1; i < values.size(); i += stride) {
    if (std::isfinite(values[i])) sample.push_back(values[i]);
  }
  if (sample.empty()) return {0, 0};
  const size_t few = sample.size() * 3 / 100;
  const auto ranked = [&](size_t rank) {
    std::nth_element(sample.begin(), sample.begin() + rank, sample.end());
    return sample[rank];
  };
  return {ranked(few), ranked(sample.size() - 1 - few)};
}

// Of the finite values, without the few that are far brighter than the rest: those beyond a gap in the histogram, or
// far beyond its bulk. Most pictures have none.
template <class Value>
ValueRange range_in_use(std::span<const Value> values) {
  const ValueRange bulk = bulk_of(values);
  const double width = bulk.greatest - bulk.least, gap = width / 5, far = bulk.greatest + 2 * width;
  ValueRange range;
  std::vector<double> bright{bulk.greatest};
  for (const double value : values) {
    if (!std::isfinite(value)) continue;
    range.include(value);
    if (value > bulk.greatest) bright.push_back(value);
  }
  if (width == 0 || range.greatest <= bulk.greatest + gap) return range;

  std::sort(bright.begin(), bright.end());
  size_t last =
      std::adjacent_find(bright.begin(), bright.end(), [&](double a, double b) { return b - a > gap || b > far; }) -
      bright.begin();
  if (last == bright.size()) return range;
  // The soft edges of letters scatter pixels over all levels below theirs. The far ones tell how many lie nearer.
  const auto soft =
      std::count_if(bright.begin(), bright.end(), [&](double x) { return x > far && x < range.greatest; });
  const double nearer = soft * (bright[last] - bulk.greatest) / (range.greatest - bulk.greatest);
  if (soft > 0) last -= std::min<size_t>(last, 3 + 4 * nearer);
  return {range.least, bright[last]};
}

}  // namespace effnet::formats
