#include "effnet/models/classical/tree_grower.h"

#include <algorithm>
#include <numeric>

#include "effnet/tensor/parallel.h"

namespace effnet::classical {

// A node that is about to be divided.
struct TreeGrower::Branch {
  int node;
  std::span<const int> examples;
  const std::vector<double>& weights;  // of all examples
  const std::vector<int>& node_of;     // of all examples
  std::vector<double> class_weights;
  double weight = 0, squares = 0;  // the sums of class_weights and of their squares
};

struct TreeGrower::Question {
  int feature = Tree::kLeaf;
  float threshold = 0;
  double purity = 0;  // the node's weight less the impurity that is left
};

TreeGrower::TreeGrower(const Examples& examples)
    : x_(examples.features.data()),
      labels_(examples.labels),
      count_(examples.count()),
      width_(examples.width()),
      classes_(examples.classes),
      sorted_(count_ * width_) {
  for_each_item(width_, [&](int64_t feature) {
    Entry* column = sorted_.data() + feature * count_;
    for (int32_t i = 0; i < count_; ++i) column[i] = {x_[i * width_ + feature], i};
    std::sort(column, column + count_);
  });
}

// A large node picks its examples out of the sorted whole. For a small one it is quicker to sort them.
std::span<const TreeGrower::Entry> TreeGrower::sorted_by(int feature, const Branch& branch,
                                                         std::vector<Entry>& room) const {
  const std::span<const Entry> all(sorted_.data() + feature * count_, count_);
  const int64_t size = std::ssize(branch.examples);
  if (size == count_) return all;
  room.resize(size + 1);
  Entry* end = room.data();
  if (size * 24 > count_) {
    for (const Entry& entry : all) {
      *end = entry;
      end += branch.node_of[entry.example] == branch.node ? 1 : 0;
    }
  } else {
    for (const int example : branch.examples) *end++ = {x_[example * width_ + feature], example};
    std::sort(room.data(), end);
  }
  return {room.data(), end};
}

// Moves the examples, in order of their values, from above the threshold to below it, and keeps each side's sum of
// squared class weights up to date. Of equally good questions the first wins.
TreeGrower::Question TreeGrower::best_on(std::span<const int> features, const Branch& branch) const {
  const double least_weight = 1e-9 * branch.weight;  // of a side; less would be rounding
  Question best;
  std::vector<Entry> room;
  std::vector<double> below;
  for (const int feature : features) {
    const std::span<const Entry> entries = sorted_by(feature, branch, room);
    below.assign(classes_, 0);
    double weight_below = 0, squares_below = 0, squares_above = branch.squares;
    for (size_t i = 0; i + 1 < entries.size(); ++i) {
      const int label = labels_[entries[i].example];
      const double weight = branch.weights[entries[i].example];
      squares_below += weight * (2 * below[label] + weight);
      squares_above -= weight * (2 * (branch.class_weights[label] - below[label]) - weight);
      below[label] += weight;
      weight_below += weight;

      // The purity is squares_below / weight_below + squares_above / weight_above.
      const double weight_above = branch.weight - weight_below, product = weight_below * weight_above;
      const double scaled_purity = squares_below * weight_above + squares_above * weight_below;
      if (scaled_purity <= best.purity * product || std::min(weight_below, weight_above) < least_weight) continue;
      const float low = entries[i].value, high = entries[i + 1].value, middle = low / 2 + high / 2;
      if (low < high) best = {feature, middle > low ? middle : high, scaled_purity / product};
    }
  }
  return best;
}

TreeGrower::Question TreeGrower::best_question(std::vector<int>& features, int wanted, const Branch& branch,
                                               Random& random) const {
  constexpr int64_t kValuesATask = 32'768;
  const int64_t step = kernels::ceil_div(kValuesATask, std::ssize(branch.examples));
  Question best;
  for (int64_t first = 0; first < width_ && best.feature == Tree::kLeaf; first += wanted) {
    const int64_t end = std::min(first + wanted, width_);
    for (int64_t i = first; i < end; ++i) std::swap(features[i], features[i + random.below(width_ - i)]);
    std::vector<Question> found(kernels::ceil_div(end - first, step));
    for_each_item(std::ssize(found), [&](int64_t task) {
      const int64_t begin = first + task * step;
      found[task] = best_on({features.data() + begin, features.data() + std::min(begin + step, end)}, branch);
    });
    best = *std::ranges::max_element(found, {}, &Question::purity);
  }
  return best;
}

Tree TreeGrower::grow(const std::vector<double>& weights, const Options& options, Random random) const {
  std::vector<int> examples, node_of(count_, -1), features(width_);
  for (int i = 0; i < count_; ++i) {
    if (weights[i] > 0) examples.push_back(i);
  }
  std::iota(features.begin(), features.end(), 0);

  struct Bud {
    std::span<int> examples;
    int depth;
  };
  std::vector<Bud> buds{{examples, 0}};  // one a node
  Tree tree{classes_};
  for (int node = 0; node < std::ssize(buds); ++node) {
    const Bud bud = buds[node];
    Branch branch{node, bud.examples, weights, node_of, std::vector<double>(classes_)};
    for (const int example : bud.examples) {
      node_of[example] = node;
      branch.class_weights[labels_[example]] += weights[example];
    }
    for (const double weight : branch.class_weights) {
      branch.weight += weight;
      branch.squares += weight * weight;
    }
    tree.resize(node + 1);
    for (int c = 0; c < classes_; ++c) tree.values_of(node)[c] = branch.class_weights[c] / branch.weight;

    const bool is_pure = std::ranges::count(branch.class_weights, 0.0) == classes_ - 1;
    if (is_pure || bud.depth == options.max_depth) continue;
    const Question question = best_question(features, options.features_a_node, branch, random);
    if (question.feature == Tree::kLeaf) continue;
    const auto middle = std::stable_partition(bud.examples.begin(), bud.examples.end(), [&](int example) {
      return x_[example * width_ + question.feature] < question.threshold;
    });
    const auto child = static_cast<int32_t>(buds.size());
    tree.nodes[node] = {question.feature, question.threshold, child, child + 1};
    buds.push_back({{bud.examples.begin(), middle}, bud.depth + 1});
    buds.push_back({{middle, bud.examples.end()}, bud.depth + 1});
  }
  return tree;
}

}  // namespace effnet::classical
