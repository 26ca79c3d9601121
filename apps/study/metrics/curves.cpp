#include "effnet/apps/study/metrics/curves.h"

#include <algorithm>
#include <cmath>
#include <functional>

namespace effnet::metrics {
namespace {

// After each step that holds an image: x counts the false positives so far, and y the true ones.
Curve running_sums(const std::vector<int32_t>& tally) {
  Curve sums = {{0, 0}};
  for (size_t slot = 0; slot < tally.size(); slot += 2) {
    if (tally[slot] + tally[slot + 1] == 0) continue;
    sums.push_back({sums.back().x + tally[slot], sums.back().y + tally[slot + 1]});
  }
  return sums;
}

}  // namespace

Ranking::Ranking(const Scoresheet& predictions, int positive) : slot_of_row_(predictions.size()) {
  std::vector<float> scores(predictions.size()), cuts;
  for (int64_t row = 0; row < predictions.size(); ++row) scores[row] = predictions.probabilities(row)[positive];
  for (int64_t row = 0; row < predictions.size(); ++row) {
    slot_of_row_[row] = predictions[row].is_of(positive) == true ? 1 : 0;
    if (slot_of_row_[row] == 1) cuts.push_back(scores[row]);
  }
  std::sort(cuts.begin(), cuts.end(), std::greater());
  cuts.erase(std::unique(cuts.begin(), cuts.end()), cuts.end());
  steps_ = 2 * cuts.size() + 1;

  for (size_t row = 0; row < scores.size(); ++row) {
    const auto cut = std::lower_bound(cuts.begin(), cuts.end(), scores[row], std::greater());
    const bool at_cut = cut != cuts.end() && *cut == scores[row];
    const auto step = static_cast<int32_t>(2 * (cut - cuts.begin()) + (at_cut ? 1 : 0));
    const bool is_known = predictions[static_cast<int64_t>(row)].is_of(positive).has_value();
    slot_of_row_[row] = is_known ? slot_of_row_[row] + 2 * step : static_cast<int32_t>(2 * steps_);
  }
}

std::vector<int32_t> Ranking::tally(std::span<const int32_t> weights) const {
  std::vector<int32_t> sums(2 * steps_ + 1);
  for (size_t row = 0; row < slot_of_row_.size(); ++row) sums[slot_of_row_[row]] += weights.empty() ? 1 : weights[row];
  sums.pop_back();  // the images whose target is unknown
  return sums;
}

Areas Ranking::areas(std::span<const int32_t> weights) const {
  const std::vector<int32_t> sums = tally(weights);
  double true_positives = 0, false_positives = 0, ordered_pairs = 0, precisions = 0;
  for (size_t slot = 0; slot < sums.size(); slot += 2) {
    const double negatives = sums[slot], positives = sums[slot + 1];
    ordered_pairs += negatives * (true_positives + positives / 2);
    true_positives += positives;
    false_positives += negatives;
    precisions += positives * true_positives / std::max(true_positives + false_positives, 1.0);
  }
  return {.roc = ordered_pairs / (true_positives * false_positives), .average_precision = precisions / true_positives};
}

Curve Ranking::roc() const {
  Curve curve = running_sums(tally({}));
  const Point all = curve.back();
  if (all.x == 0 || all.y == 0) return {};
  for (Point& point : curve) point = {point.x / all.x, point.y / all.y};
  return curve;
}

Curve Ranking::precision_recall() const {
  Curve curve = running_sums(tally({}));
  const double positives = curve.back().y;
  if (positives == 0) return {};
  for (Point& point : curve) point = {point.y / positives, point.y / (point.x + point.y)};
  curve.front().y = 1;  // with nothing flagged, by convention
  return curve;
}

Curve thin(const Curve& curve, double tolerance) {
  Curve kept;
  const auto is_far = [&](Point point) {
    return std::max(std::abs(point.x - kept.back().x), std::abs(point.y - kept.back().y)) >= tolerance;
  };
  for (size_t i = 0; i < curve.size(); ++i) {
    if (i == 0 || i + 1 == curve.size() || is_far(curve[i])) kept.push_back(curve[i]);
  }
  return kept;
}

}  // namespace effnet::metrics
