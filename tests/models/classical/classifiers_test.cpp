#include <numeric>

#include "effnet/kernels/platform/system.h"
#include "effnet/models/classical/cholesky.h"
#include "effnet/tests/models/classical/problems.h"

using namespace effnet;
using namespace effnet::classical;
using namespace effnet::testing;

namespace {

void check_probabilities(const Tensor& probabilities) {
  const int64_t classes = probabilities.size(1);
  for (const float* p = probabilities.data(); p < probabilities.data() + probabilities.size(); p += classes) {
    REQUIRE(*std::min_element(p, p + classes) >= 0);
    REQUIRE(std::accumulate(p, p + classes, 0.0) == doctest::Approx(1));
  }
}

double mean_difference(const Tensor& a, const Tensor& b) { return mean(abs(a - b)).item(); }

// The mean difference from the peer's probabilities that a kind may show.
double allowed_difference(Kind kind) {
  switch (kind) {
    // The same mathematics. The reference is stored in fp16.
    case Kind::logistic_regression:
    case Kind::nearest_neighbours:
    case Kind::naive_bayes:
    case Kind::xgboost: return 5e-4;
    // Another approximation of the last integral.
    case Kind::gaussian_process: return 0.01;
    // Other random numbers, and other ways to break ties.
    case Kind::svm:
    case Kind::random_forest:
    case Kind::gradient_boosting:
    case Kind::mlp: return 0.05;
    default: return 0.15;
  }
}

}  // namespace

TEST_CASE("each classifier agrees with scikit-learn or XGBoost") {
  const NamedTensors reference = SafetensorsFile(fixture("models/classical/reference.safetensors")).read_all();
  for (const int classes : {2, 3}) {
    INFO(classes, " classes");
    const auto stored = [&](const std::string& name) { return reference.at(std::to_string(classes) + "." + name); };
    const std::vector<float> labels = stored("labels").values();
    const Examples examples{stored("features"), {labels.begin(), labels.end()}, classes};
    for_each_kind([&](Kind kind) {
      const Tensor actual = Pipeline::fit(examples, {kind}).probabilities(stored("asked"));
      check_probabilities(actual);
      if (kind == Kind::adaboost) {  // scikit-learn shrinks its probabilities towards equal ones
        CHECK(choices(actual) == choices(stored("adaboost")));
      } else if (kind == Kind::sgd) {
        // scikit-learn's stops far from its optimum. This cost gives logistic regression the same penalty as SGD's.
        const double cost = (classes == 2 ? 2 : 1) / (1e-4 * examples.count());
        CHECK(mean_difference(actual, Pipeline::fit(examples, {.cost = cost}).probabilities(stored("asked"))) < 0.01);
      } else {
        CHECK(mean_difference(actual, stored(name_of(kind))) < allowed_difference(kind));
      }
    });
  }
}

TEST_CASE("the defaults suit 18 features and 2,048") {
  for (const int width : {18, 2048}) {
    INFO(width, " features");
    const double distance = 3 * std::sqrt(width);
    const Examples train = clouds(45, width, 3, 1, distance), test = clouds(60, width, 3, 2, distance);
    for_each_kind([&](Kind kind) {
      const Tensor p = Pipeline::fit(train, {.kind = kind, .trees = 10}).probabilities(test.features);
      CHECK(agreement(choices(p), test.labels) > 0.8);
      CHECK(mean(max(p, {{1}})).item() > 0.6);  // a kernel that is too narrow gives a third to each class
    });
  }
}

TEST_CASE("the classifiers that can bend learn a ring") {
  const auto ring = [](uint64_t seed) {
    Examples examples = clouds(300, 2, 2, seed, 0);
    const float* x = examples.features.data();
    for (int i = 0; i < 300; ++i) examples.labels[i] = std::hypot(x[2 * i], x[2 * i + 1]) < 1.2 ? 1 : 0;
    return examples;
  };
  const Examples train = ring(1), test = ring(2);
  for_each_kind([&](Kind kind) {
    const double accuracy = agreement(choices(Pipeline::fit(train, {kind}).probabilities(test.features)), test.labels);
    CHECK((accuracy > 0.85) == (kind != Kind::logistic_regression && kind != Kind::sgd));
  });
}

TEST_CASE("results follow from the seed, and not from the number of threads") {
  const Examples train = clouds(300, 120, 3, 1, 3), test = clouds(20, 120, 3, 2, 3);
  for_each_kind([&](Kind kind) {
    const auto fit_with = [&](int threads, uint64_t seed) {
      set_thread_count(threads);
      return Pipeline::fit(train, {.kind = kind, .seed = seed, .trees = 5}).probabilities(test.features).values();
    };
    const std::vector<float> one = fit_with(1, 0);
    CHECK((fit_with(2, 0) == one));
    if (kind == Kind::random_forest || kind == Kind::sgd || kind == Kind::svm) CHECK((fit_with(1, 1) != one));
  });
  set_thread_count(0);
}

TEST_CASE("a feature that is constant in training changes nothing, and rows do not affect each other") {
  const Examples train = clouds(40, 3, 2, 1, 2), test = clouds(600, 3, 2, 2, 2);
  const auto padded = [](const Tensor& x, float value) {
    return concatenate({Tensor::full({x.size(0), 2}, value), x}, 1);
  };
  for_each_kind([&](Kind kind) {
    const Pipeline plain = Pipeline::fit(train, {kind});
    const Tensor expected = plain.probabilities(test.features);
    const Pipeline wider = Pipeline::fit({padded(train.features, 0.1F), train.labels, 2}, {kind});
    CHECK((wider.probabilities(padded(test.features, 500)).values() == expected.values()));
    CHECK(mean_difference(plain.probabilities(slice(test.features, 0, 599, 600)), slice(expected, 0, 599, 600)) < 1e-5);
    check_probabilities(plain.probabilities(Tensor::from({2, 3}, {3e38, -3e38, 0, 1e9, 1e9, 1e9})));
  });
}

TEST_CASE("a class of one example, and copies with different labels") {
  for_each_kind([&](Kind kind) {
    const Tensor two = Tensor::from({2, 1}, {0, 1});
    const Tensor p = Pipeline::fit({two, {1, 0}, 2}, {.kind = kind, .neighbours = 1}).probabilities(two);
    // A leaf of XGBoost's needs four examples or more.
    if (kind != Kind::xgboost) CHECK(choices(p) == std::vector<int32_t>{1, 0});
    const Tensor copies = Tensor::from({4, 1}, {0, 0, 1, 1});
    check_probabilities(Pipeline::fit({copies, {0, 1, 2, 1}, 3}, {kind}).probabilities(copies));
  });
}

TEST_CASE("a Cholesky factor solves its system, in one strip or in several") {
  Random random(0);
  for (const int64_t size : {1, 128, 129, 300}) {
    const Tensor root = Tensor::normal({size, size}, random), x = Tensor::normal({size, 3}, random);
    std::vector<float> b = matmul(root, root, {.b = true}).values();
    for (int64_t i = 0; i < size; ++i) b[i * size + i] += static_cast<float>(size);
    const auto entries = [&](int64_t row, int64_t column, std::span<float> part) {
      std::copy_n(&b[row * size + column], part.size(), part.begin());
    };
    const Cholesky factor(size, entries);
    const Tensor solved = factor.solve(x), white = factor.whiten(x);
    CHECK(max(abs(matmul(Tensor::from({size, size}, b), solved) - x)).item() < 1e-4);
    CHECK(sum(white * white).item() == doctest::Approx(sum(x * solved).item()));
    b.back() = -1;
    CHECK_ERROR("not positive definite", Cholesky(size, entries));
  }
}

TEST_CASE("an SVM takes more examples than its kernel matrix may have") {
  const Examples train = clouds(8200, 2, 2, 1, 12), test = clouds(100, 2, 2, 2, 12);
  CHECK(agreement(choices(Pipeline::fit(train, {Kind::svm}).probabilities(test.features)), test.labels) > 0.95);
}

TEST_CASE("an SVM's kernel matrix may have several blocks of rows") {
  const Examples train = clouds(1500, 2, 2, 1, 12), test = clouds(100, 2, 2, 2, 12);
  CHECK(agreement(choices(Pipeline::fit(train, {Kind::svm}).probabilities(test.features)), test.labels) > 0.95);
}

TEST_CASE("what cannot be fitted is refused") {
  const Examples good = clouds(6, 2, 2, 1);
  CHECK_ERROR("at most 10000 training examples, not 10001",
              Pipeline::fit(clouds(10'001, 1, 2, 1), {Kind::gaussian_process}));
  CHECK_ERROR("class 2 has no example", Pipeline::fit({good.features, good.labels, 3}, {}));
  CHECK_ERROR("two or more classes", Pipeline::fit(clouds(6, 2, 1, 1), {}));
  CHECK_ERROR("2 labels for 6 examples", Pipeline::fit({good.features, {0, 1}, 2}, {}));
  CHECK_ERROR("label -1 is not one", Pipeline::fit({good.features, {0, 1, 0, 1, 0, -1}, 2}, {}));
  CHECK_ERROR("feature 0 of example 1 is not a finite", Pipeline::fit({Tensor::from({2, 1}, {0, NAN}), {0, 1}, 2}, {}));
  CHECK_ERROR("nothing to learn from", Pipeline::fit({Tensor::full({6, 2}, 7), good.labels, 2}, {}));
  CHECK_ERROR("must be above 0", Pipeline::fit(good, {.trees = 0}));
  CHECK_ERROR("fitted on 2 features, not 3", Pipeline::fit(good, {}).probabilities(Tensor::zeros({1, 3})));
  CHECK_ERROR("The classifiers are logistic_regression, ", kind_named("forest"));
  if (!obstacle(Kind::xgboost, 0).empty()) CHECK_ERROR("EFFNET_XGBOOST", Pipeline::fit(good, {Kind::xgboost}));
}
