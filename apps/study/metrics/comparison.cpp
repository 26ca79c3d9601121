#include "effnet/apps/study/metrics/comparison.h"

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <numbers>
#include <numeric>
#include <unordered_map>

#include "effnet/kernels/platform/error.h"

namespace effnet::metrics {
namespace {

// Each of `sizes` is taken with chance 1/2. How likely is it that those taken sum to `limit` or less?
double chance_of_at_most(int64_t limit, const std::vector<int64_t>& sizes) {
  // The sizes of 1, usually most, give a binomial distribution. Logarithms keep 2^-n from underflowing on the way.
  const int64_t ones = std::count(sizes.begin(), sizes.end(), 1);
  std::vector<double> chance_of_sum(limit + 1);
  double logarithm = -static_cast<double>(ones) * std::numbers::ln2;
  for (int64_t sum = 0; sum <= std::min(limit, ones); ++sum) {
    chance_of_sum[sum] = std::exp(logarithm);
    logarithm += std::log(static_cast<double>(ones - sum) / static_cast<double>(sum + 1));
  }
  for (const int64_t size : sizes) {
    if (size <= 1) continue;
    for (int64_t sum = limit; sum >= 0; --sum) {
      chance_of_sum[sum] = (chance_of_sum[sum] + (sum >= size ? chance_of_sum[sum - size] : 0)) / 2;
    }
  }
  return std::accumulate(chance_of_sum.begin(), chance_of_sum.end(), 0.0);
}

}  // namespace

Spread spread(std::span<const double> values) {
  const auto count = static_cast<double>(values.size());
  const double mean = std::accumulate(values.begin(), values.end(), 0.0) / count;
  double squares = 0;
  for (const double value : values) squares += (value - mean) * (value - mean);
  return {mean, count < 2 ? undefined : std::sqrt(squares / (count - 1))};
}

PairedTest paired_test(const Scoresheet& first, const Scoresheet& second) {
  std::unordered_map<int64_t, bool> second_is_right;
  for (int64_t row = 0; row < second.size(); ++row) {
    if (!second_is_right.emplace(second[row].image, second.correct(row)).second) {
      throw Error("a paired test needs one prediction for each image");
    }
  }
  const Groups groups(first);
  std::vector<int64_t> surplus(groups.count);
  PairedTest test;
  for (int64_t row = 0; row < first.size(); ++row) {
    const auto other = second_is_right.find(first[row].image);
    if (other == second_is_right.end()) continue;
    ++test.count;
    if (first.correct(row) == other->second) continue;
    ++(first.correct(row) ? test.only_first : test.only_second);
    surplus[groups.of_row[row]] += first.correct(row) ? 1 : -1;
  }
  if (test.count == 0) return test;

  int64_t won = 0, lost = 0;
  for (int64_t& size : surplus) {
    (size > 0 ? won : lost) += std::abs(size);
    size = std::abs(size);
  }
  test.p_value = std::min(1.0, 2 * chance_of_at_most(std::min(won, lost), surplus));
  return test;
}

// The smallest of n p-values is multiplied by n, the next by n - 1, and so on; none may overtake a larger one.
std::vector<double> holm(std::span<const double> p_values) {
  std::vector<size_t> order;
  for (size_t i = 0; i < p_values.size(); ++i) {
    if (is_defined(p_values[i])) order.push_back(i);
  }
  std::sort(order.begin(), order.end(), [&](size_t a, size_t b) { return p_values[a] < p_values[b]; });
  std::vector<double> corrected(p_values.size(), undefined);
  double highest = 0;
  for (size_t place = 0; place < order.size(); ++place) {
    highest = std::max(highest, p_values[order[place]] * static_cast<double>(order.size() - place));
    corrected[order[place]] = std::min(highest, 1.0);
  }
  return corrected;
}

}  // namespace effnet::metrics
