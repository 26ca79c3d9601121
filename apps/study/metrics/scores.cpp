#include "effnet/apps/study/metrics/scores.h"

#include <array>
#include <vector>

#include "effnet/apps/study/metrics/intervals.h"

namespace effnet::metrics {
namespace {

constexpr Outcomes kPositives = true_positive | false_negative, kNegatives = true_negative | false_positive;

// Of the images with an outcome in `among`, the share with one in `part`.
struct Share {
  Estimate Scores::*member;
  Outcomes part, among;
};

constexpr std::array<Share, 7> kShares = {{
    {&Scores::accuracy, true_positive | true_negative, kPositives | kNegatives},
    {&Scores::sensitivity, true_positive, kPositives},
    {&Scores::specificity, true_negative, kNegatives},
    {&Scores::ppv, true_positive, true_positive | false_positive},
    {&Scores::npv, true_negative, true_negative | false_negative},
    {&Scores::misclassification_rate, false_positive | false_negative, kPositives | kNegatives},
    {&Scores::false_positive_rate, false_positive, kNegatives},
}};

double share_of(const Counts& counts, Outcomes part, Outcomes among) {
  return static_cast<double>(count_of(counts, part)) / static_cast<double>(count_of(counts, among));
}

// F1 = 2 TP / (2 TP + FP + FN) is no share, but it rises with one: the overlap TP / (TP + FP + FN).
constexpr Outcomes kInvolved = kPositives | false_positive;
double f1_of_overlap(double overlap) { return 2 * overlap / (1 + overlap); }

// By how much a positive or a negative answer multiplies the odds of the class.
Estimate lr_positive(const Scores& scores) { return quotient(scores.sensitivity, scores.false_positive_rate); }
Estimate lr_negative(const Scores& scores) { return quotient(complement(scores.sensitivity), scores.specificity); }

}  // namespace

int64_t count_of(const Counts& counts, Outcomes outcomes) {
  const auto if_in = [&](Outcome one, int64_t count) { return (outcomes & one) != 0 ? count : 0; };
  return if_in(true_positive, counts.true_positives) + if_in(false_positive, counts.false_positives) +
         if_in(false_negative, counts.false_negatives) + if_in(true_negative, counts.true_negatives);
}

Scores scores_of(const Counts& counts, const Areas& areas) {
  Scores scores = {.roc_auc = {areas.roc}, .average_precision = {areas.average_precision}};
  for (const Share& share : kShares) scores.*share.member = {share_of(counts, share.part, share.among)};
  scores.f1 = {f1_of_overlap(share_of(counts, true_positive, kInvolved))};
  scores.lr_positive = {lr_positive(scores).value};
  scores.lr_negative = {lr_negative(scores).value};
  return scores;
}

void widen(Scores& scores, const Counts& counts, const std::function<double(Outcomes)>& independent) {
  const auto trials = [&](const Estimate& estimate, Outcomes among) {
    return is_well_founded(estimate) ? static_cast<double>(count_of(counts, among)) : independent(among);
  };
  for (const Share& share : kShares) {
    Estimate& estimate = scores.*share.member;
    cover(estimate, wilson(estimate.value, trials(estimate, share.among)));
  }
  const Estimate overlap = wilson(share_of(counts, true_positive, kInvolved), trials(scores.f1, kInvolved));
  cover(scores.f1, {.low = f1_of_overlap(overlap.low), .high = f1_of_overlap(overlap.high)});
  cover(scores.lr_positive, lr_positive(scores));
  cover(scores.lr_negative, lr_negative(scores));

  Estimate &area = scores.roc_auc, &precision = scores.average_precision;
  cover(area, roc_area_interval(area.value, trials(area, kPositives), trials(area, kNegatives)));
  cover(precision, wilson(precision.value, trials(precision, kPositives)));
}

Scores average(std::span<const ClassMetrics> classes, std::span<const double> weights) {
  Scores mean;
  std::vector<Estimate> terms(classes.size());
  for (const Measure& measure : kMeasures) {
    if (measure.kind == Measure::ratio) continue;
    for (size_t c = 0; c < classes.size(); ++c) terms[c] = classes[c].scores.*measure.member;
    // A mistake is one class's false negative and another's false positive. Some figures suffer from both.
    const bool both = measure.kind == Measure::area || measure.member == &Scores::f1 ||
                      measure.member == &Scores::accuracy || measure.member == &Scores::misclassification_rate;
    mean.*measure.member = weighted_mean(terms, weights, both ? 2 : 1);
  }
  mean.lr_positive = lr_positive(mean);
  mean.lr_negative = lr_negative(mean);
  return mean;
}

}  // namespace effnet::metrics
