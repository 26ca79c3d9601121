// Three classifiers from one kind of tree, which differ in how they weigh the examples.
#include <algorithm>

#include "effnet/models/classical/tree_grower.h"
#include "effnet/tensor/parallel.h"

namespace effnet::classical {
namespace {

int most_probable(std::span<const float> shares) {
  return static_cast<int>(std::ranges::max_element(shares) - shares.begin());
}

}  // namespace

// Every example weighs 1, and the tree grows until its leaves are pure.
NamedTensors fit_decision_tree(const Examples& examples, const Settings& settings) {
  return store_trees({TreeGrower(examples).grow(std::vector<double>(examples.count(), 1), {}, Random(settings.seed))});
}

// Each tree sees examples drawn with replacement, and each node a few features, so that the trees err differently.
NamedTensors fit_random_forest(const Examples& examples, const Settings& settings) {
  const TreeGrower grower(examples);
  const TreeGrower::Options options{.features_a_node = static_cast<int>(std::sqrt(examples.width()))};
  std::vector<Tree> trees(settings.trees);
  for_each_item(settings.trees, [&](int64_t index) {
    Random random = Random(settings.seed).fork(index);
    std::vector<double> draws(examples.count());
    for (int i = 0; i < examples.count(); ++i) ++draws[random.below(examples.count())];
    trees[index] = grower.grow(draws, options, random);
  });
  return store_trees(trees);
}

// AdaBoost for any number of classes (SAMME). Each round grows a tree of one question, gives its vote the weight
//
//   say = log((1 - error) / error) + log(classes - 1)
//
// and multiplies the weights of the examples that it got wrong by exp(say). The summed votes estimate logits.
NamedTensors fit_adaboost(const Examples& examples, const Settings& settings) {
  constexpr double kLeastError = 1e-6;
  const TreeGrower grower(examples);
  const int64_t count = examples.count(), width = examples.width();
  const float* x = examples.features.data();
  std::vector<double> weights(count, 1.0 / count);
  std::vector<Tree> stumps;
  while (std::ssize(stumps) < settings.trees) {
    Tree& stump =
        stumps.emplace_back(grower.grow(weights, {.max_depth = 1}, Random(settings.seed).fork(stumps.size())));
    std::vector<bool> wrong(count);
    double error = 0;
    for (int64_t i = 0; i < count; ++i) {
      wrong[i] = most_probable(stump(x + i * width)) != examples.labels[i];
      error += wrong[i] ? weights[i] : 0;
    }
    const double say = std::log((1 - error) / std::max(error, kLeastError) * (examples.classes - 1));
    for (int64_t node = 0; node < std::ssize(stump.nodes); ++node) {
      const int vote = most_probable(stump.values_of(node));
      std::ranges::fill(stump.values_of(node), 0);
      stump.values_of(node)[vote] = static_cast<float>(say);
    }
    if (error < kLeastError || say <= 0) break;  // perfect, or no better than chance: no later round would differ

    const double factor = std::exp(say), total = 1 - error + error * factor;
    for (int64_t i = 0; i < count; ++i) weights[i] *= (wrong[i] ? factor : 1) / total;
  }
  return store_trees(stumps);
}

Stage open_forest(const Stored& stored) {
  const std::vector<float> shares = stored.floats("values", {Stored::kAny, stored.classes}).values();
  if (*std::ranges::min_element(shares) < 0) Stored::refuse("values", "is negative");
  return [sum_of_trees = open_trees(stored)](const Tensor& x) {
    const Tensor votes = sum_of_trees(x);
    return votes / sum(votes, {.axes = {1}, .keep = true});
  };
}

Stage open_boosted(const Stored& stored) {
  return [sum_of_trees = open_trees(stored)](const Tensor& x) { return softmax(sum_of_trees(x)); };
}

}  // namespace effnet::classical
