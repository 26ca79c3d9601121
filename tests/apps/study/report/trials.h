// Made-up runs to report on.
#pragma once

#include <cmath>
#include <vector>

#include "effnet/apps/study/report/trial.h"
#include "effnet/tests/apps/study/metrics/samples.h"

namespace effnet::testing {

// `test` describes the test images. The validation images are others, and as many.
inline report::Trial simulate_trial(const Simulation& test, int epochs = 12) {
  Simulation validation = test;
  validation.first_image += 100'000;
  validation.seed += 1000;
  report::Trial trial = {
      .chosen_epoch = epochs * 3 / 4, .seconds = 95, .validation = simulate(validation), .test = simulate(test)};
  Random random(test.seed);
  for (int epoch = 0; epoch < epochs; ++epoch) {
    const double loss = 0.1 + std::exp(-epoch / 3.0), gap = 0.015 * epoch + 0.1 * random.uniform();
    trial.history.push_back({loss, 1 - loss / 2, loss + gap, 1 - (loss + gap) / 2});
  }
  return trial;
}

// Each fold holds out `fold.count` images of its own.
inline std::vector<report::Trial> simulate_folds(int count, Simulation fold) {
  std::vector<report::Trial> folds;
  for (int i = 0; i < count; ++i, ++fold.seed, fold.first_image += fold.count) folds.push_back(simulate_trial(fold));
  return folds;
}

// The same predictions, with the first `count` images marked as seen in training.
inline metrics::Scoresheet with_seen(const metrics::Scoresheet& predictions, int count) {
  metrics::Scoresheet marked(predictions.classes());
  for (int64_t row = 0; row < predictions.size(); ++row) {
    metrics::Case known = predictions[row];
    known.seen = row < count;
    marked.add(known, predictions.probabilities(row));
  }
  return marked;
}

}  // namespace effnet::testing
