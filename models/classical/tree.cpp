#include "effnet/models/classical/tree.h"

#include <fmt/core.h>

#include <numeric>

namespace effnet::classical {

void Tree::resize(int64_t count) {
  nodes.resize(count);
  values.resize(count * classes);
}

std::span<const float> Tree::operator()(const float* x) const {
  int64_t at = 0;
  while (nodes[at].feature != kLeaf)
    at = x[nodes[at].feature] < nodes[at].threshold ? nodes[at].below : nodes[at].above;
  return {values.data() + at * classes, static_cast<size_t>(classes)};
}

// The nodes of one tree after another. Children are counted from their own tree's root.
NamedTensors store_trees(const std::vector<Tree>& trees) {
  std::vector<int32_t> sizes, features, below, above;
  std::vector<float> thresholds, values;
  for (const Tree& tree : trees) {
    sizes.push_back(static_cast<int32_t>(tree.nodes.size()));
    values.insert(values.end(), tree.values.begin(), tree.values.end());
    for (const Tree::Node& node : tree.nodes) {
      features.push_back(node.feature);
      thresholds.push_back(node.threshold);
      below.push_back(node.below);
      above.push_back(node.above);
    }
  }
  const int64_t nodes = std::ssize(features);
  return {{"tree_sizes", Tensor::labels(sizes)},
          {"feature", Tensor::labels(features)},
          {"threshold", Tensor::from({nodes}, thresholds)},
          {"below", Tensor::labels(below)},
          {"above", Tensor::labels(above)},
          {"values", Tensor::from({nodes, trees[0].classes}, values)}};
}

Stage open_trees(const Stored& stored) {
  const int64_t classes = stored.classes;
  const std::vector<int32_t> sizes = stored.integers("tree_sizes", {Stored::kAny}, 1, INT32_MAX);
  const int64_t nodes = std::accumulate(sizes.begin(), sizes.end(), int64_t{0});
  const std::vector<int32_t> features = stored.integers("feature", {nodes}, Tree::kLeaf, stored.features),
                             below = stored.integers("below", {nodes}, 0, nodes),
                             above = stored.integers("above", {nodes}, 0, nodes);
  const Tensor thresholds = stored.floats("threshold", {nodes}), values = stored.floats("values", {nodes, classes});

  std::vector<Tree> trees;
  int64_t at = 0;
  for (const int32_t size : sizes) {
    Tree& tree = trees.emplace_back(Tree{static_cast<int>(classes)});
    tree.values.assign(values.data() + at * classes, values.data() + (at + size) * classes);
    for (int32_t node = 0; node < size; ++node, ++at) {
      // A walk that only goes forward must end.
      const auto check = [&](const char* name, int32_t child) {
        if (features[at] == Tree::kLeaf || (child > node && child < size)) return child;
        Stored::refuse(name, fmt::format("leads from node {} to node {} in a tree of {}", node, child, size));
      };
      tree.nodes.push_back({features[at], thresholds.data()[at], check("below", below[at]), check("above", above[at])});
    }
  }

  return [classes, trees = std::move(trees)](const Tensor& features) {
    const int64_t rows = features.size(0), width = features.size(1);
    Tensor sums = Tensor::zeros({rows, classes});
    const float* x = features.data();
    float* total = sums.mutable_data();
    for (const Tree& tree : trees) {
      for (int64_t row = 0; row < rows; ++row) {
        const std::span<const float> leaf = tree(x + row * width);
        for (int64_t c = 0; c < classes; ++c) total[row * classes + c] += leaf[c];
      }
    }
    return sums;
  };
}

}  // namespace effnet::classical
