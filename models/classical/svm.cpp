// Support vector machines with a Gaussian kernel, one for each pair of classes. LIBSVM finds each machine's weights:
//
//   decision(x) = sum over training examples i of weight[i] kernel(x[i], x) + bias,  above 0 for the first class
//
// Platt's sigmoid turns a decision into the probability r of the first class, given that it is one of the two. It is
// fitted to decisions on held-out folds. LIBSVM could do that too, but would draw the folds from the process's rand().
// The pairs are joined by the rule of Price et al.: 1 / p[a] = 1 + sum over other classes b of (1 - r[a,b]) / r[a,b].
#include <svm.h>

#include <algorithm>
#include <memory>
#include <numeric>

#include "effnet/kernels/formulas/elementwise.h"
#include "effnet/kernels/platform/system.h"
#include "effnet/models/classical/distances.h"
#include "effnet/models/classical/lbfgs.h"
#include "effnet/models/classical/methods.h"
#include "effnet/tensor/parallel.h"

namespace effnet::classical {
namespace {

constexpr float kSvmSharpness = 1;
constexpr int kPlattFolds = 5;

// The kernel of all pairs is a matrix product, but takes 16 bytes a pair in LIBSVM's form: 1 GiB for 8,192 examples.
// Otherwise LIBSVM computes the values that it needs, in a time that grows with the number of features. For a
// network's features that is so much slower that the matrix is worth a quarter of the memory.
bool precomputes_kernel(int64_t count, int64_t width) {
  constexpr int64_t kFewExamples = 8192, kFewFeatures = 64;
  return count <= kFewExamples || (width > kFewFeatures && count * count * sizeof(svm_node) <= granted_memory() / 4);
}

// The examples of two classes, as LIBSVM reads them: rows of {index, value} that end at index -1.
class PairProblem {
 public:
  PairProblem(const Tensor& features, std::vector<double> signs, double cost) : signs_(std::move(signs)) {
    constexpr int64_t kRowsAtOnce = 1024;
    const int64_t count = features.size(0);
    const bool precomputed = precomputes_kernel(count, features.size(1));
    const int64_t length = precomputed ? count + 2 : features.size(1) + 1;
    nodes_ = std::make_unique_for_overwrite<svm_node[]>(count * length);
    for (int64_t i = 0; i < count; ++i) rows_.push_back(&nodes_[i * length]);
    for (int64_t first = 0; first < count; first += kRowsAtOnce) {
      Tensor block = slice(features, 0, first, std::min(count, first + kRowsAtOnce));
      if (precomputed) block = gaussian_kernel(block, features, kSvmSharpness);
      const int width = static_cast<int>(block.size(1));
      const float* values = block.data();
      for_each_item(block.size(0), [&](int64_t i) {
        svm_node* node = rows_[first + i];
        if (precomputed) *node++ = {0, first + i + 1.0};  // the row's own column
        for (int j = 0; j < width; ++j) *node++ = {j + 1, values[i * width + j]};
        *node = {-1, 0};
      });
    }
    parameters_ = {.svm_type = C_SVC,
                   .kernel_type = precomputed ? PRECOMPUTED : RBF,
                   .gamma = kSvmSharpness / static_cast<double>(features.size(1)),
                   .cache_size = 200,
                   .eps = 1e-3,
                   .C = cost,
                   .shrinking = 1};
  }

  struct Machine {
    std::vector<double> weights;    // of every example, and 0 for most
    std::vector<double> decisions;  // on the examples that it was asked about
    double bias;
  };

  Machine solve(const std::vector<int>& training, const std::vector<int>& asked) const {
    std::vector<svm_node*> rows;
    std::vector<double> signs;
    for (const int i : training) {
      rows.push_back(rows_[i]);
      signs.push_back(signs_[i]);
    }
    const svm_problem problem{static_cast<int>(rows.size()), signs.data(), rows.data()};
    const auto destroy = [](svm_model* model) { svm_free_and_destroy_model(&model); };
    const std::unique_ptr<svm_model, decltype(destroy)> model(svm_train(&problem, &parameters_));

    const double sign = model->label[0];  // LIBSVM's decisions favour this label
    Machine machine{std::vector<double>(signs_.size()), {}, -sign * model->rho[0]};
    for (int i = 0; i < model->l; ++i)
      machine.weights[training[model->sv_indices[i] - 1]] = sign * model->sv_coef[0][i];
    for (const int i : asked) {
      double decision = 0;
      svm_predict_values(model.get(), rows_[i], &decision);
      machine.decisions.push_back(sign * decision);
    }
    return machine;
  }

 private:
  std::vector<double> signs_;
  std::unique_ptr<svm_node[]> nodes_;
  std::vector<svm_node*> rows_;
  svm_parameter parameters_{};
};

// {slope, offset} of r = sigmoid(slope decision + offset), where the `firsts` examples of the first class come first.
// The targets stop short of 0 and 1 by Laplace's rule of succession, so that separable classes give a finite slope.
std::vector<double> fit_platt(const std::vector<double>& decisions, int firsts) {
  const auto count = static_cast<double>(decisions.size());
  const auto objective = [&](const std::vector<double>& line, std::vector<double>& gradient) {
    double loss = gradient[0] = gradient[1] = 0;
    for (int i = 0; i < std::ssize(decisions); ++i) {
      const double target = i < firsts ? (firsts + 1.0) / (firsts + 2) : 1 / (count - firsts + 2);
      const auto logit = static_cast<float>(line[0] * decisions[i] + line[1]);
      const double miss = (kernels::sigmoid(logit) - target) / count;
      loss += (kernels::softplus(logit) - target * logit) / count;
      gradient[0] += miss * decisions[i];
      gradient[1] += miss;
    }
    return loss;
  };
  return minimize(objective, 2, 1e-5);
}

struct PairFit {
  std::vector<double> weights;
  double slope, offset;  // logit r = slope (the sum of weights times kernels) + offset
};

// The first `firsts` rows are of the first class. Each class is in random order, so every fifth row makes a fair fold.
PairFit fit_pair(const Tensor& features, int firsts, double cost) {
  const int count = static_cast<int>(features.size(0));
  std::vector<double> signs(count, -1);
  std::fill_n(signs.begin(), firsts, 1);
  const PairProblem problem(features, std::move(signs), cost);

  // A class of one example leaves nothing to hold out. The machine's decisions on its own examples then have to do.
  const int folds = std::min({kPlattFolds, firsts, count - firsts}), runs = folds == 1 ? 1 : 1 + folds;
  std::vector<double> decisions(count);
  PairProblem::Machine whole;
  for_each_item(runs, [&](int64_t run) {
    std::vector<int> training, asked;
    for (int i = 0; i < count; ++i) (i % folds + 1 == run ? asked : training).push_back(i);
    if (runs == 1) asked = training;
    PairProblem::Machine machine = problem.solve(training, asked);
    for (size_t i = 0; i < asked.size(); ++i) decisions[asked[i]] = machine.decisions[i];
    if (run == 0) whole = std::move(machine);
  });
  const std::vector<double> line = fit_platt(decisions, firsts);
  return {whole.weights, line[0], line[0] * whole.bias + line[1]};
}

}  // namespace

// Stored so that log(r[a,b] / r[b,a]) = offsets[a][b] + pull[a][b] - pull[b][a], where pull[a][b] is the sum of
// weights[i][b] kernel(x[i], x) over the support vectors i of class a.
NamedTensors fit_svm(const Examples& examples, const Settings& settings) {
  svm_set_print_string_function([](const char* /*progress*/) {});
  const int64_t classes = examples.classes;
  std::vector<std::vector<int>> members(classes);
  for (int i = 0; i < examples.count(); ++i) members[examples.labels[i]].push_back(i);
  Random random(settings.seed);
  for (std::vector<int>& rows : members) random.shuffle(rows);

  std::vector<float> weights(examples.count() * classes), offsets(classes * classes);
  std::vector<bool> supports(examples.count());
  for (int64_t a = 0; a < classes; ++a) {
    for (int64_t b = a + 1; b < classes; ++b) {
      std::vector<int> rows = members[a];
      const int firsts = static_cast<int>(rows.size());
      rows.insert(rows.end(), members[b].begin(), members[b].end());
      const PairFit pair = fit_pair(take_rows(examples.features, rows), firsts, settings.cost);
      for (int i = 0; i < std::ssize(rows); ++i) {
        weights[rows[i] * classes + (i < firsts ? b : a)] = pair.slope * std::abs(pair.weights[i]);
        if (pair.weights[i] != 0) supports[rows[i]] = true;
      }
      offsets[a * classes + b] = pair.offset;
      offsets[b * classes + a] = -pair.offset;
    }
  }

  std::vector<int32_t> rows, labels;
  for (int i = 0; i < examples.count(); ++i) {
    if (!supports[i]) continue;
    rows.push_back(i);
    labels.push_back(examples.labels[i]);
  }
  return {{"examples", take_rows(examples.features, rows)},
          {"labels", Tensor::labels(labels)},
          {"weights", take_rows(Tensor::from({examples.count(), classes}, weights), rows)},
          {"offsets", Tensor::from({classes, classes}, offsets)}};
}

Stage open_svm(const Stored& stored) {
  const Tensor examples = stored.floats("examples", {Stored::kAny, stored.features});
  const int64_t count = examples.size(0), classes = stored.classes;
  const std::vector<int32_t> labels = stored.integers("labels", {count}, 0, classes);
  const std::vector<float> weights = stored.floats("weights", {count, classes}).values(),
                           offsets = stored.floats("offsets", {classes, classes}).values();

  return [=](const Tensor& x) {
    const Tensor kernel = gaussian_kernel(x, examples, kSvmSharpness);
    Tensor logits = Tensor::empty({x.size(0), classes});
    const float* all = kernel.data();
    float* logit = logits.mutable_data();
    for_each_item(x.size(0), [&](int64_t row) {
      const float* k = all + row * count;
      std::vector<double> pull(classes * classes);
      for (int64_t i = 0; i < count; ++i) {
        for (int64_t b = 0; b < classes; ++b) pull[labels[i] * classes + b] += weights[i * classes + b] * k[i];
      }
      for (int64_t a = 0; a < classes; ++a) {
        double inverse = 0;  // b = a adds the 1
        for (int64_t b = 0; b < classes; ++b) {
          inverse += std::exp(pull[b * classes + a] - pull[a * classes + b] - offsets[a * classes + b]);
        }
        logit[row * classes + a] = -std::log(inverse);
      }
    });
    return softmax(logits);
  };
}

}  // namespace effnet::classical
