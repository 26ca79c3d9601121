// Small classification problems.
#pragma once

#include <algorithm>

#include "effnet/models/classical/pipeline.h"
#include "effnet/tests/support/support.h"

namespace effnet::testing {

// Normal clouds of deviation 1. Their centres are about `distance` apart, and the same for every seed.
inline classical::Examples clouds(int count, int width, int classes, uint64_t seed, double distance = 8) {
  std::vector<float> features;
  std::vector<int32_t> labels;
  Random noise(seed);
  for (int i = 0; i < count; ++i) {
    Random centre = Random(99).fork(labels.emplace_back(i % classes));
    for (int j = 0; j < width; ++j)
      features.push_back(centre.normal() * distance / std::sqrt(2 * width) + noise.normal());
  }
  return {Tensor::from({count, width}, features), labels, classes};
}

inline std::vector<int32_t> choices(const Tensor& probabilities) {
  std::vector<int32_t> chosen;
  const int64_t classes = probabilities.size(1);
  for (const float* p = probabilities.data(); p < probabilities.data() + probabilities.size(); p += classes) {
    chosen.push_back(static_cast<int32_t>(std::max_element(p, p + classes) - p));
  }
  return chosen;
}

inline double agreement(const std::vector<int32_t>& a, const std::vector<int32_t>& b) {
  double same = 0;
  for (size_t i = 0; i < a.size(); ++i) same += a[i] == b[i] ? 1 : 0;
  return same / static_cast<double>(a.size());
}

// Each kind that this build has.
template <class Check>
void for_each_kind(const Check& check) {
  for (const std::string_view name : classical::kKindNames) {
    INFO(std::string(name));
    const classical::Kind kind = classical::kind_named(name);
    if (classical::obstacle(kind, 0).empty()) check(kind);
  }
}

}  // namespace effnet::testing
