// Standard scaling: (x - mean) / deviation, by the mean and deviation of the training examples.
//
// A feature that is constant in training teaches nothing and is dropped, so it changes no result, whatever values it
// takes later. Grey pictures have twelve such among their 18 HSV statistics.
#include <algorithm>
#include <limits>

#include "effnet/kernels/platform/error.h"
#include "effnet/models/classical/methods.h"

namespace effnet::classical {

NamedTensors fit_scaling(const Tensor& features) {
  const int64_t rows = features.size(0), width = features.size(1);
  const float* x = features.data();
  std::vector<double> means(width), squares(width);
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t j = 0; j < width; ++j) means[j] += x[row * width + j];
  }
  for (double& mean : means) mean /= rows;
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t j = 0; j < width; ++j) squares[j] += std::pow(x[row * width + j] - means[j], 2);
  }

  std::vector<int32_t> kept;
  std::vector<float> kept_means, deviations;
  for (int32_t j = 0; j < width; ++j) {
    const auto deviation = static_cast<float>(std::sqrt(squares[j] / rows));
    const double rounding = std::numeric_limits<float>::epsilon() * std::abs(means[j]);
    if (deviation <= rounding) continue;
    kept.push_back(j);
    kept_means.push_back(static_cast<float>(means[j]));
    deviations.push_back(deviation);
  }
  if (kept.empty()) throw Error("all training examples have the same features, so there is nothing to learn from");
  return {{"scaling.kept", Tensor::labels(kept)},
          {"scaling.mean", Tensor::from({std::ssize(kept)}, kept_means)},
          {"scaling.deviation", Tensor::from({std::ssize(kept)}, deviations)}};
}

int64_t scaled_width(const Stored& stored) { return stored.floats("scaling.mean", {Stored::kAny}).size(); }

Stage open_scaling(const Stored& stored) {
  const int64_t width = scaled_width(stored);
  const std::vector<int32_t> kept = stored.integers("scaling.kept", {width}, 0, stored.features);
  const std::vector<float> means = stored.floats("scaling.mean", {width}).values(),
                           deviations = stored.floats("scaling.deviation", {width}).values();
  if (*std::ranges::min_element(deviations) <= 0) Stored::refuse("scaling.deviation", "is not positive");

  return [=](const Tensor& features) {
    // A feature that barely moved in training may move a lot later. The limit keeps its square within fp32.
    constexpr float kLimit = 1e6;
    Tensor scaled = Tensor::empty({features.size(0), width});
    for (int64_t row = 0; row < features.size(0); ++row) {
      const float* x = features.data() + row * features.size(1);
      float* y = scaled.mutable_data() + row * width;
      for (int64_t j = 0; j < width; ++j) y[j] = std::clamp((x[kept[j]] - means[j]) / deviations[j], -kLimit, kLimit);
    }
    return scaled;
  };
}

}  // namespace effnet::classical
