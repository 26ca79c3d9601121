// Grows decision trees on weighted examples (CART). Each node takes the question that leaves the least Gini impurity,
//
//   sum over both sides of  weight (1 - sum over classes of (class's weight / weight)^2)
//
// and a leaf's values are its classes' shares of its weight.
#pragma once

#include <limits>

#include "effnet/models/classical/tree.h"

namespace effnet::classical {

class TreeGrower {
 public:
  // Sorts the examples by each feature, once for all trees.
  explicit TreeGrower(const Examples& examples);

  struct Options {
    int max_depth = std::numeric_limits<int>::max();
    // How many features a node looks at, drawn at random; more if none of them divides its examples.
    int features_a_node = std::numeric_limits<int>::max();
  };

  // Examples of weight 0 take no part. Several threads may call it.
  Tree grow(const std::vector<double>& weights, const Options& options, Random random) const;

 private:
  struct Entry {
    float value;
    int32_t example;

    bool operator<(const Entry& other) const {
      return value < other.value || (value == other.value && example < other.example);
    }
  };
  struct Branch;
  struct Question;

  std::span<const Entry> sorted_by(int feature, const Branch& branch, std::vector<Entry>& room) const;
  Question best_on(std::span<const int> features, const Branch& branch) const;
  Question best_question(std::vector<int>& features, int wanted, const Branch& branch, Random& random) const;

  const float* x_;
  std::span<const int32_t> labels_;
  int64_t count_, width_;
  int classes_;
  std::vector<Entry> sorted_;  // [features][examples]
};

}  // namespace effnet::classical
