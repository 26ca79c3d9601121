// Gradient boosting: the logits start at the classes' log frequencies, and each round adds a tree for each logit that
// takes a short Newton step on the cross-entropy. A leaf's value is
//
//   -rate (sum of its examples' gradients) / (sum of their curvatures + penalty)
//
// XGBoost grows the trees. They are then copied into the project's own, so that predicting needs no XGBoost.
#include <fmt/core.h>

#include "effnet/kernels/formulas/loss.h"
#include "effnet/kernels/platform/error.h"
#include "effnet/kernels/platform/system.h"
#include "effnet/models/classical/tree.h"

#ifdef EFFNET_HAS_XGBOOST
#include <nlohmann/json.hpp>

#include "effnet/kernels/platform/plugin.h"
#include "effnet/models/classical/xgboost/calls.h"
#endif

namespace effnet::classical {
namespace {

struct Boosting {
  int depth;
  double rate, penalty;
  double least_curvature;  // of a leaf
};

#ifdef EFFNET_HAS_XGBOOST

const XgboostCalls& xgboost_calls() { return plugin<XgboostCalls>(); }

void check_xgboost(int status) {
  if (status != 0) throw Error(fmt::format("XGBoost failed: {}", xgboost_calls().last_error()));
}

// XGBoost describes a tree by arrays with an entry for each node. A leaf has no children, and its value stands in the
// place of the threshold.
Tree tree_from(const nlohmann::json& arrays, int classes, int logit) {
  const std::vector<int32_t> features = arrays.at("split_indices"), below = arrays.at("left_children"),
                             above = arrays.at("right_children");
  const std::vector<float> thresholds = arrays.at("split_conditions");
  Tree tree{classes};
  tree.resize(std::ssize(below));
  for (int node = 0; node < std::ssize(below); ++node) {
    if (below[node] < 0) {
      tree.values_of(node)[logit] = thresholds.at(node);
    } else {
      tree.nodes[node] = {features.at(node), thresholds.at(node), below[node], above.at(node)};
    }
  }
  return tree;
}

using XgboostHandle = std::unique_ptr<void, int (*)(void*)>;

XgboostHandle matrix_of(const Examples& examples) {
  void* handle = nullptr;
  check_xgboost(xgboost_calls().create_matrix(examples.features.data(), examples.count(), examples.width(), NAN,
                                              &handle, thread_count()));
  return {handle, xgboost_calls().free_matrix};
}

// The trees of one logit. XGBoost's versions disagree on how to pass the gradients of several at once.
class Booster {
 public:
  Booster(void* matrix, const Boosting& boosting) : matrix_(matrix) {
    void* handle = nullptr;
    check_xgboost(xgboost_calls().create_booster(&matrix, 1, &handle));
    booster_.reset(handle);
    set("verbosity", 0);
    set("tree_method", "hist");  // the default from XGBoost 2 on
    set("nthread", thread_count());
    set("base_score", 0);
    set("max_depth", boosting.depth);
    set("eta", boosting.rate);
    set("lambda", boosting.penalty);
    set("min_child_weight", boosting.least_curvature);
  }

  // The sum of the trees so far for each example, until the next call.
  const float* sums() {
    constexpr int kRaw = 1;
    bst_ulong size = 0;
    const float* values = nullptr;
    check_xgboost(xgboost_calls().predict(booster_.get(), matrix_, kRaw, 0, 0, &size, &values));
    return values;
  }

  void add_trees(std::vector<float>& gradients, std::vector<float>& curvatures) {
    check_xgboost(
        xgboost_calls().boost(booster_.get(), matrix_, gradients.data(), curvatures.data(), gradients.size()));
  }

  // From its model in binary JSON, which it writes several times as fast as text.
  nlohmann::json trees() {
    bst_ulong size = 0;
    const char* bytes = nullptr;
    check_xgboost(xgboost_calls().save(booster_.get(), R"({"format": "ubj"})", &size, &bytes));
    return std::move(
        nlohmann::json::from_ubjson(bytes, bytes + size).at("learner").at("gradient_booster").at("model").at("trees"));
  }

 private:
  template <class Value>
  void set(const char* name, const Value& value) {
    check_xgboost(xgboost_calls().set(booster_.get(), name, fmt::format("{}", value).c_str()));
  }

  void* matrix_;
  XgboostHandle booster_{nullptr, xgboost_calls().free_booster};
};

// XGBoost's threads add these up in fp64, in an order that depends on their number. Sums of multiples of 2^-28 are
// exact, so the order does not matter.
float summable(float value) { return std::round(value * 0x1p28F) * 0x1p-28F; }

NamedTensors boost(const Examples& examples, const Settings& settings, const Boosting& boosting) {
  // With two classes, the first logit stays as it starts.
  const int classes = examples.classes, first = classes == 2 ? 1 : 0, outputs = classes - first;
  Tree start{classes, {{}}};
  for (const int count : examples.class_counts()) start.values.push_back(std::log(static_cast<float>(count)));

  const XgboostHandle matrix = matrix_of(examples);
  std::vector<Booster> boosters;
  boosters.reserve(outputs);
  for (int k = 0; k < outputs; ++k) boosters.emplace_back(matrix.get(), boosting);
  std::vector<std::vector<float>> gradients(outputs, std::vector<float>(examples.count())), curvatures = gradients;
  std::vector<const float*> sums(outputs);
  std::vector<float> logits, p(classes);
  for (int round = 0; round < settings.trees; ++round) {
    for (int k = 0; k < outputs; ++k) sums[k] = boosters[k].sums();
    for (int i = 0; i < examples.count(); ++i) {
      logits = start.values;
      for (int k = 0; k < outputs; ++k) logits[first + k] += sums[k][i];
      kernels::softmax_row(logits.data(), p.data(), classes, kernels::OneLane{});
      for (int c = first; c < classes; ++c) {
        // Where all logits move at once their steps add up, so each takes half of its own.
        const float curvature = (outputs > 1 ? 2 : 1) * p[c] * (1 - p[c]);
        gradients[c - first][i] = summable(p[c] - (c == examples.labels[i] ? 1 : 0));
        curvatures[c - first][i] = summable(curvature);
      }
    }
    for (int k = 0; k < outputs; ++k) boosters[k].add_trees(gradients[k], curvatures[k]);
  }

  std::vector<Tree> trees(1 + int64_t{settings.trees} * outputs, start);  // round by round, after the start
  for (int k = 0; k < outputs; ++k) {
    const nlohmann::json grown = boosters[k].trees();
    for (int round = 0; round < settings.trees; ++round)
      trees[1 + int64_t{round} * outputs + k] = tree_from(grown.at(round), classes, first + k);
  }
  return store_trees(trees);
}

#else

NamedTensors boost(const Examples& examples, const Settings& settings, const Boosting& /*boosting*/) {
  throw Error(obstacle(settings.kind, examples.count()));
}

#endif

}  // namespace

// Friedman's machine with scikit-learn's defaults: shallow trees and no penalty.
NamedTensors fit_gradient_boosting(const Examples& examples, const Settings& settings) {
  return boost(examples, settings, {.depth = 3, .rate = 0.1, .penalty = 0, .least_curvature = 1e-3});
}

// XGBoost's own defaults.
NamedTensors fit_xgboost(const Examples& examples, const Settings& settings) {
  return boost(examples, settings, {.depth = 6, .rate = 0.3, .penalty = 1, .least_curvature = 1});
}

}  // namespace effnet::classical
