#include "effnet/apps/study/metrics/metrics.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <map>
#include <numeric>

#include "effnet/apps/study/metrics/calibration.h"
#include "effnet/apps/study/metrics/intervals.h"
#include "effnet/apps/study/metrics/scores.h"
#include "effnet/kernels/formulas/random.h"
#include "effnet/tensor/parallel.h"

namespace effnet::metrics {
namespace {

// Resampling the areas costs images x classes x resamples. Past this they have their formulas' intervals alone.
// Findings cost that much anyway.
constexpr double kMostAreaWork = 1e9;

// What the figures need of one image, worked out once for all resamples.
struct Digest {
  int32_t label, predicted;
  Forecast top;  // calibration is about the most probable class, whatever a threshold decides
};

// The same for one finding of one image.
struct FindingDigest {
  int64_t Counts::*outcome = nullptr;  // null if the target is unknown
  Forecast forecast;
};

FindingDigest digest_of(const Scoresheet& predictions, int64_t row, int c) {
  const std::optional<bool> is_of = predictions[row].is_of(c);
  if (!is_of) return {};
  const double p = std::min(predictions.probabilities(row)[c], 1.F);
  const bool is_flagged = predictions.flags(row, c);
  if (*is_of) return {is_flagged ? &Counts::true_positives : &Counts::false_negatives, {p, true, p}};
  return {is_flagged ? &Counts::false_positives : &Counts::true_negatives, {p, false, 1 - p}};
}

Digest digest_of(const Scoresheet& predictions, int64_t row) {
  const Case& known = predictions[row];
  const std::span<const float> probabilities = predictions.probabilities(row);
  const double sum = std::accumulate(probabilities.begin(), probabilities.end(), 0.0);
  // Sigmoid outputs are scaled to sum to 1. Softmax outputs are left alone, lest rounding move one to another bin.
  const auto share = [&](int c) {
    if (sum == 0) return 1.0 / predictions.class_count();
    return std::min(probabilities[c] / (std::abs(sum - 1) < 1e-4 ? 1 : sum), 1.0);
  };
  const int top = predictions.most_probable(row);
  return {known.label, predictions.predicted(row), {share(top), top == known.label, share(known.label)}};
}

Counts counts_from(int64_t both, int64_t positives, int64_t flagged, int64_t all) {
  return {.true_positives = both,
          .false_positives = flagged - both,
          .false_negatives = positives - both,
          .true_negatives = all - positives - flagged + both};
}

// The macro and the weighted average.
std::pair<Scores, Scores> averages(const Metrics& metrics) {
  std::vector<double> equal, sizes;
  for (const ClassMetrics& one : metrics.by_class) {
    equal.push_back(metrics.has_findings && !one.counts.has_both() ? 0 : 1);
    sizes.push_back(equal.back() * static_cast<double>(one.counts.positives()));
  }
  return {average(metrics.by_class, equal, metrics.has_findings),
          average(metrics.by_class, sizes, metrics.has_findings)};
}

std::vector<Estimate*> estimates_in(Metrics& metrics) {
  std::vector<Estimate*> all = {&metrics.accuracy, &metrics.log_loss, &metrics.calibration_error, &metrics.kappa,
                                &metrics.mcc};
  const auto add = [&](Scores& scores) {
    for (const Measure& measure : kMeasures) all.push_back(&(scores.*measure.member));
  };
  for (ClassMetrics& one : metrics.by_class) {
    if (std::ssize(metrics.by_class) <= kManyClasses) add(one.scores);
  }
  add(metrics.macro);
  add(metrics.weighted);
  return all;
}

Estimate present_balanced_accuracy(const Metrics& metrics) {
  if (is_defined(metrics.balanced_accuracy.value) || metrics.has_findings) return metrics.balanced_accuracy;
  std::vector<double> is_present;
  for (const ClassMetrics& one : metrics.by_class) is_present.push_back(one.counts.positives() > 0 ? 1 : 0);
  return average(metrics.by_class, is_present).sensitivity;
}

class Evaluator {
 public:
  Evaluator(const Scoresheet& predictions, const Options& options)
      : predictions_(predictions), options_(options), groups_(predictions) {
    if (!options.positive.empty() && predictions.class_count() > 0)
      positive_ = predictions.class_named(options.positive);
    for (int64_t row = 0; row < predictions.size(); ++row) {
      if (!predictions.is_dense()) rows_.push_back(digest_of(predictions, row));
      for (int c = 0; c < std::ssize(predictions[row].targets); ++c)
        findings_.push_back(digest_of(predictions, row, c));
    }
  }

  Metrics run() {
    rank_classes();
    Metrics metrics = figures(std::vector<int32_t>(predictions_.size(), 1), [&](int c) { return ranked_[c].areas; });
    describe(metrics);
    if (options_.resamples > 0 && !predictions_.empty()) {
      bootstrap(metrics);
      widen_all(metrics);
    }
    metrics.misclassification_rate = complement(metrics.accuracy);
    metrics.balanced_accuracy = metrics.macro.sensitivity;
    if (metrics.has_findings) {
      metrics.balanced_accuracy =
          weighted_mean(std::array{metrics.macro.sensitivity, metrics.macro.specificity}, std::array{1.0, 1.0}, 1);
    }
    metrics.present_balanced_accuracy = present_balanced_accuracy(metrics);
    if (!predictions_.is_dense())
      metrics.weighted.sensitivity = metrics.accuracy;  // the same figure, so the same interval
    return metrics;
  }

 private:
  struct Ranked {
    Areas areas;
    Curve roc, precision_recall;
    std::optional<Ranking> ranking;  // kept if the areas are resampled
  };

  void rank_classes() {
    const int classes = predictions_.class_count();
    const bool keep =
        predictions_.is_dense() || static_cast<double>(rows_.size()) * classes * options_.resamples <= kMostAreaWork;
    const double tolerance = classes <= 20 ? 0.002 : 0.05;
    ranked_.resize(classes);
    for_each_item(classes, [&](int64_t c) {
      Ranking ranking(predictions_, static_cast<int>(c));
      ranked_[c] = {ranking.areas(), thin(ranking.roc(), tolerance), thin(ranking.precision_recall(), tolerance)};
      if (keep) ranked_[c].ranking = std::move(ranking);
    });
  }

  // The figures, without intervals, if row i counts weights[i] times.
  Metrics figures(std::span<const int32_t> weights, const std::function<Areas(int)>& areas_of) const {
    Metrics metrics = predictions_.is_dense() ? count_each_class(weights) : count_answers(weights);
    for (int c = 0; ClassMetrics & one : metrics.by_class) one.scores = scores_of(one.counts, areas_of(c++));
    std::tie(metrics.macro, metrics.weighted) = averages(metrics);
    return metrics;
  }

  // With dense targets an image has no single answer, so there are only the figures of each class.
  Metrics count_each_class(std::span<const int32_t> weights) const {
    const size_t classes = predictions_.class_count();
    Metrics metrics = {.count = std::accumulate(weights.begin(), weights.end(), int64_t{0}), .has_findings = true};
    metrics.by_class.resize(classes);
    Calibration calibration;
    for (size_t row = 0; row < weights.size(); ++row) {
      for (size_t c = 0; c < classes && weights[row] > 0; ++c) {
        const FindingDigest& finding = findings_[row * classes + c];
        if (finding.outcome == nullptr) continue;
        metrics.by_class[c].counts.*finding.outcome += weights[row];
        calibration.add(finding.forecast, weights[row]);
      }
    }
    calibration.fill_in(metrics);
    return metrics;
  }

  Metrics count_answers(std::span<const int32_t> weights) const {
    struct ClassSums {
      int64_t right = 0, labelled = 0, predicted = 0;
    };
    std::vector<ClassSums> classes(predictions_.class_count());
    Calibration calibration;
    Metrics metrics;
    int64_t all_right = 0;
    for (size_t i = 0; i < rows_.size(); ++i) {
      const Digest& row = rows_[i];
      const int64_t weight = weights[i], right = weight * static_cast<int64_t>(row.label == row.predicted);
      metrics.count += weight;
      all_right += right;
      classes[row.label].right += right;
      classes[row.label].labelled += weight;
      classes[row.predicted].predicted += weight;
      calibration.add(row.top, weight);
    }
    calibration.fill_in(metrics);
    metrics.by_class.reserve(classes.size());
    for (const ClassSums& sums : classes)
      metrics.by_class.push_back({counts_from(sums.right, sums.labelled, sums.predicted, metrics.count)});
    metrics.accuracy = {static_cast<double>(all_right) / static_cast<double>(metrics.count)};
    std::tie(metrics.kappa, metrics.mcc) = agreement_of(metrics.by_class, metrics.accuracy);
    return metrics;
  }

  void add_cutoff(ClassMetrics& finding, int c) const {
    const Cutoff first = predictions_[0].cutoff(c);
    finding.threshold = first.value;
    finding.validation_positives = first.validation_positives;
    for (int64_t row = 1; row < predictions_.size(); ++row) {
      const Cutoff other = predictions_[row].cutoff(c);
      if (other.value != first.value) finding.threshold = undefined;
      finding.validation_positives = std::min(finding.validation_positives, other.validation_positives);
    }
  }

  void add_confusions(Metrics& metrics) const {
    std::map<std::pair<int, int>, int64_t> cells;
    for (const Digest& row : rows_) ++cells[{row.label, row.predicted}];
    if (std::ssize(ranked_) <= kManyClasses)
      metrics.confusion.assign(ranked_.size(), std::vector<int64_t>(ranked_.size()));
    for (const auto& [place, count] : cells) {
      metrics.confusions.push_back({place.first, place.second, count});
      if (!metrics.confusion.empty()) metrics.confusion[place.first][place.second] = count;
    }
  }

  // Adds what is not resampled.
  void describe(Metrics& metrics) {
    metrics.classes = predictions_.classes();
    metrics.groups = groups_.count;
    metrics.positive = positive_;
    if (!predictions_.is_dense()) add_confusions(metrics);
    for (size_t c = 0; c < ranked_.size(); ++c) {
      metrics.by_class[c].roc = std::move(ranked_[c].roc);
      metrics.by_class[c].precision_recall = std::move(ranked_[c].precision_recall);
      if (metrics.has_findings) add_cutoff(metrics.by_class[c], static_cast<int>(c));
    }
  }

  void bootstrap(Metrics& metrics) const {
    const std::vector<Estimate*> estimates = estimates_in(metrics);
    const size_t resamples = options_.resamples;
    std::vector<double> samples(estimates.size() * resamples);
    for_each_item(options_.resamples, [&](int64_t r) {
      const std::vector<int32_t> weights = resample(groups_, kernels::random_bits(options_.seed, r));
      Metrics drawn =
          figures(weights, [&](int c) { return ranked_[c].ranking ? ranked_[c].ranking->areas(weights) : Areas{}; });
      const std::vector<Estimate*> values = estimates_in(drawn);
      for (size_t e = 0; e < values.size(); ++e) samples[e * resamples + r] = values[e]->value;
    });
    for (size_t e = 0; e < estimates.size(); ++e) {
      set_percentiles(*estimates[e], std::span(samples).subspan(e * resamples, resamples));
    }
  }

  // Kish's effective number of the rows that `is_in` picks, if the m rows of a group all fare alike: (sum m)^2 / sum
  // m^2.
  template <class Predicate>
  double independent_rows(const Predicate& is_in) const {
    std::vector<int32_t> sizes(groups_.count);
    double count = 0, squares = 0;
    for (size_t i = 0; i < groups_.of_row.size(); ++i) {
      if (!is_in(static_cast<int64_t>(i))) continue;
      count += 1;
      squares += 2.0 * sizes[groups_.of_row[i]]++ + 1;
    }
    return count * count / squares;
  }

  void widen_class(Scores& scores, const Counts& counts, int c) const {
    widen(scores, counts, [&](Outcomes among) {
      if (groups_.count == predictions_.size()) return static_cast<double>(count_of(counts, among));
      return independent_rows([&](int64_t row) {
        const std::optional<bool> is_of = predictions_[row].is_of(c);
        return is_of && (outcome(*is_of, predictions_.flags(row, c)) & among) != 0;
      });
    });
  }

  // Between two classes, the agreement is that of either against the rest.
  static void widen_agreement(Metrics& metrics) {
    const Scores& first = metrics.by_class[0].scores;
    const auto [kappa, mcc] = metrics.by_class.size() == 2 ? std::pair(first.kappa, first.mcc)
                                                           : agreement_of(metrics.by_class, metrics.accuracy);
    cover(metrics.kappa, kappa);
    cover(metrics.mcc, mcc);
  }

  void widen_all(Metrics& metrics) const {
    const double trials = is_well_founded(metrics.accuracy) ? static_cast<double>(metrics.count)
                                                            : independent_rows([](int64_t) { return true; });
    cover(metrics.accuracy, wilson(metrics.accuracy.value, trials));
    for (int c = 0; c < predictions_.class_count(); ++c) {
      ClassMetrics& one = metrics.by_class[c];
      widen_class(one.scores, one.counts, c);
    }
    if (!metrics.has_findings) widen_agreement(metrics);
    const auto [macro, weighted] = averages(metrics);
    for (const Measure& measure : kMeasures) {
      cover(metrics.macro.*measure.member, macro.*measure.member);
      cover(metrics.weighted.*measure.member, weighted.*measure.member);
    }
  }

  const Scoresheet& predictions_;
  const Options& options_;
  Groups groups_;
  std::optional<int> positive_;
  std::vector<Digest> rows_;
  std::vector<FindingDigest> findings_;  // in place of those, [row][class]
  std::vector<Ranked> ranked_;
};

}  // namespace

Metrics evaluate(const Scoresheet& predictions, const Options& options) {
  Metrics metrics = Evaluator(predictions, options).run();
  if (!metrics.positive || !predictions.has_threshold() || metrics.has_findings) return metrics;
  const auto overall = std::make_shared<Metrics>(Evaluator(predictions.decided(options.positive), options).run());
  const ClassMetrics& flagged = overall->by_class[*metrics.positive];
  const Case& first = predictions[0];
  AtThreshold at{first.threshold.value_or(0), flagged.counts, flagged.scores, first.validation_positives, overall};
  for (int64_t row = 1; row < predictions.size(); ++row) {
    if (predictions[row].threshold != first.threshold) at.threshold = undefined;
    at.validation_positives = std::min(at.validation_positives, predictions[row].validation_positives);
  }
  metrics.at_threshold = at;
  return metrics;
}

std::vector<std::string> Metrics::unscored_findings() const {
  std::vector<std::string> names;
  for (size_t c = 0; has_findings && c < classes.size(); ++c) {
    if (!by_class[c].counts.has_both()) names.push_back(classes[c]);
  }
  return names;
}

}  // namespace effnet::metrics
