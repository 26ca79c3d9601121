// A decision tree, which asks of one feature after another whether it is below a threshold, and sums of such trees.
#pragma once

#include "effnet/models/classical/methods.h"

namespace effnet::classical {

struct Tree {
  static constexpr int kLeaf = -1;

  struct Node {
    int32_t feature = kLeaf;
    float threshold = 0;
    int32_t below = 0, above = 0;  // its children, which come after it
  };

  int classes = 0;
  std::vector<Node> nodes;    // the root first
  std::vector<float> values;  // [nodes][classes]; only those of leaves matter

  // Adds leaves whose values are 0.
  void resize(int64_t count);
  std::span<float> values_of(int64_t node) { return {values.data() + node * classes, static_cast<size_t>(classes)}; }
  // The values of the leaf that an example reaches.
  std::span<const float> operator()(const float* x) const;
};

NamedTensors store_trees(const std::vector<Tree>& trees);
// Gives the sum of the trees' values, [rows][classes].
Stage open_trees(const Stored& stored);

}  // namespace effnet::classical
