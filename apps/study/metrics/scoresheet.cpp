#include "effnet/apps/study/metrics/scoresheet.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <unordered_map>

#include "effnet/kernels/platform/error.h"

namespace effnet::metrics {
namespace {

void require_same_classes(std::span<const Scoresheet* const> all) {
  for (const Scoresheet* one : all) {
    if (one->classes() != all.front()->classes()) throw Error("predictions over different classes cannot be combined");
  }
}

}  // namespace

void Scoresheet::add(const Case& known, std::span<const float> probabilities) {
  if (probabilities.size() != classes_.size()) {
    throw Error(fmt::format("image {} has {} probabilities for {} classes", known.image, probabilities.size(),
                            classes_.size()));
  }
  if (known.label < 0 || known.label >= class_count()) {
    throw Error(
        fmt::format("image {} has label {}, but there are {} classes", known.image, known.label, class_count()));
  }
  if (const size_t targets = known.targets.size();
      (targets != 0 && targets != classes_.size()) || (!empty() && targets != cases_[0].targets.size())) {
    throw Error(
        fmt::format("image {} has {} targets. All images need one for each class, or none", known.image, targets));
  }
  for (const float probability : probabilities) {
    if (!std::isfinite(probability) || probability < 0) {
      throw Error(fmt::format("the model gave image {} a probability of {}. Its weights may have diverged in training",
                              known.image, probability));
    }
  }
  cases_.push_back(known);
  probabilities_.insert(probabilities_.end(), probabilities.begin(), probabilities.end());
  predicted_.push_back(most_probable(size() - 1));
}

int Scoresheet::most_probable(int64_t row) const {
  const std::span<const float> all = probabilities(row);
  return static_cast<int>(std::max_element(all.begin(), all.end()) - all.begin());
}

void Scoresheet::set_threshold(std::optional<float> threshold, int validation_positives) {
  for (Case& known : cases_) {
    known.threshold = threshold;
    known.validation_positives = validation_positives;
  }
}

bool Scoresheet::has_threshold() const {
  return !empty() && std::all_of(cases_.begin(), cases_.end(), [](const Case& known) { return known.threshold; });
}

Scoresheet Scoresheet::decided(const std::string& positive) const {
  Scoresheet copy = *this;
  if (positive.empty() || !has_threshold()) return copy;
  const int flagged = class_named(positive);
  for (int64_t row = 0; row < size(); ++row) {
    std::vector<float> scores(probabilities(row).begin(), probabilities(row).end());
    scores[flagged] = scores[flagged] >= cases_[row].threshold ? INFINITY : -INFINITY;
    copy.predicted_[row] = static_cast<int>(std::max_element(scores.begin(), scores.end()) - scores.begin());
  }
  return copy;
}

int Scoresheet::class_named(const std::string& name) const {
  const auto found = std::find(classes_.begin(), classes_.end(), name);
  if (found != classes_.end()) return static_cast<int>(found - classes_.begin());
  std::string list;
  for (const std::string& other : classes_) list += (list.empty() ? "" : ", ") + other;
  throw UsageError(fmt::format("there is no class \"{}\" (the classes: {})", name, list));
}

Scoresheet pool(std::span<const Scoresheet* const> parts) {
  if (parts.empty()) return {};
  require_same_classes(parts);
  Scoresheet pooled(parts.front()->classes());
  for (const Scoresheet* part : parts) {
    for (int64_t row = 0; row < part->size(); ++row) pooled.add((*part)[row], part->probabilities(row));
  }
  return pooled;
}

Scoresheet ensemble(std::span<const Scoresheet* const> members) {
  if (members.empty()) return {};
  require_same_classes(members);
  const Scoresheet& first = *members.front();
  const auto mismatch = [] { return Error("the models of an ensemble must score the same images in the same order"); };
  for (const Scoresheet* member : members) {
    if (member->size() != first.size()) throw mismatch();
  }
  Scoresheet joint(first.classes());
  for (int64_t row = 0; row < first.size(); ++row) {
    Case known = first[row];
    std::optional<float> thresholds = 0;
    std::vector<float> mean(first.class_count());
    for (const Scoresheet* member : members) {
      const Case& theirs = (*member)[row];
      if (theirs.image != known.image) throw mismatch();
      known.seen |= theirs.seen;
      known.validation_positives = std::min(known.validation_positives, theirs.validation_positives);
      thresholds = thresholds && theirs.threshold ? std::optional(*thresholds + *theirs.threshold) : std::nullopt;
      for (size_t c = 0; c < mean.size(); ++c) mean[c] += member->probabilities(row)[c];
    }
    for (float& sum : mean) sum /= static_cast<float>(members.size());
    known.threshold = thresholds ? std::optional(*thresholds / static_cast<float>(members.size())) : std::nullopt;
    joint.add(known, mean);
  }
  return joint;
}

Scoresheet unseen(const Scoresheet& predictions) {
  Scoresheet kept(predictions.classes());
  for (int64_t row = 0; row < predictions.size(); ++row) {
    if (!predictions[row].seen) kept.add(predictions[row], predictions.probabilities(row));
  }
  return kept;
}

std::vector<int64_t> worst_mistakes(const Scoresheet& predictions, int count) {
  std::vector<int64_t> rows;
  for (int64_t row = 0; row < predictions.size(); ++row) {
    if (!predictions.correct(row)) rows.push_back(row);
  }
  const auto truth = [&](int64_t row) { return predictions.probabilities(row)[predictions[row].label]; };
  std::stable_sort(rows.begin(), rows.end(), [&](int64_t a, int64_t b) { return truth(a) < truth(b); });
  rows.resize(std::min<size_t>(rows.size(), count));
  return rows;
}

Groups::Groups(const Scoresheet& predictions) {
  std::unordered_map<int64_t, int32_t> numbers;
  for (int64_t row = 0; row < predictions.size(); ++row) {
    const int64_t group = predictions[row].group;
    of_row.push_back(group < 0 ? count : numbers.try_emplace(group, count).first->second);
    if (of_row.back() == count) ++count;
  }
}

}  // namespace effnet::metrics
