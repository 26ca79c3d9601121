// ROC and precision-recall curves of one class against the rest.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "effnet/apps/study/metrics/estimate.h"
#include "effnet/apps/study/metrics/scoresheet.h"

namespace effnet::metrics {

struct Point {
  double x, y;
};
using Curve = std::vector<Point>;

struct Areas {
  // The chance that an image of the class scores above one of another class, a tie counting half.
  double roc = undefined;
  // The mean, over the images of the class, of the precision at the threshold that just flags them.
  double average_precision = undefined;
};

// The images in falling order of one class's probability.
//
// Both curves turn only where the threshold passes an image of the class. So only those are sorted, and the k distinct
// probabilities that they have cut the scale into 2k + 1 steps: above the first, at the first, between it and the
// second, and so on. Every image falls on one step, equal probabilities on the same, and a curve is a running sum.
class Ranking {
 public:
  Ranking(const Scoresheet& predictions, int positive);

  // Image i counts weights[i] times, as in a bootstrap resample; once if `weights` is empty.
  Areas areas(std::span<const int32_t> weights = {}) const;
  // False-positive rate and sensitivity. Empty unless there are images of the class and of another.
  Curve roc() const;
  // Recall and precision. Empty unless there are images of the class.
  Curve precision_recall() const;

 private:
  // For each step, its negatives and then its positives.
  std::vector<int32_t> tally(std::span<const int32_t> weights) const;

  std::vector<int32_t> slot_of_row_;
  size_t steps_ = 0;
};

// Drops the points that lie within `tolerance` of the one kept before them, in both x and y.
Curve thin(const Curve& curve, double tolerance);

}  // namespace effnet::metrics
