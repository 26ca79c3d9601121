// Gaussian process classification by Laplace's approximation (Rasmussen and Williams, chapter 3).
//
// A hidden function f has a Gaussian prior with covariance K, and p(yes | x) = sigmoid(f(x)). The posterior is replaced
// by a Gaussian about its mode f = K a. There a = target - p, and the likelihood's curvature is W = p (1 - p), which is
// |a| (1 - |a|). With B = I + sqrt(W) K sqrt(W) = L L^T, a new example whose covariances are k has
//
//   mean = k.a      variance = k(x, x) - |L^-1 sqrt(W) k|^2      p = sigmoid(mean / sqrt(1 + pi variance / 8))
//
// B's eigenvalues are at least 1, which is why fp32 is enough. With more than two classes, each is set against the
// rest.
#include <fmt/core.h>

#include <Eigen/Cholesky>

#include "effnet/kernels/error.h"
#include "effnet/kernels/formulas/elementwise.h"
#include "effnet/kernels/system.h"
#include "effnet/models/classical/distances.h"
#include "effnet/models/classical/methods.h"
#include "effnet/tensor/parallel.h"

namespace effnet::classical {
namespace {

using Eigen::MatrixXf;
using Eigen::VectorXf;

// The prior: logits of about +-kPriorDeviation, and a length scale of sqrt(features).
constexpr float kPriorDeviation = 5, kPriorSharpness = 0.5;

Tensor covariances(const Tensor& a, const Tensor& b) {
  return gaussian_kernel(a, b, kPriorSharpness) * (kPriorDeviation * kPriorDeviation);
}

// Two classes need one question: "is it the second?".
int64_t questions_for(int64_t classes) { return classes == 2 ? 1 : classes; }

void require_room(int64_t examples, int64_t questions) {
  if (const std::string why = obstacle(Kind::gaussian_process, examples); !why.empty()) throw Error(why);
  const double bytes = sizeof(float) * std::pow(examples, 2) * static_cast<double>(questions + 3);
  if (bytes <= static_cast<double>(available_memory())) return;
  throw OutOfMemory(fmt::format("gaussian_process needs {:.1f} GiB for {} examples, more than is free. Use svm",
                                bytes / (1 << 30), examples));
}

// sqrt(W) and L.
struct Curvature {
  VectorXf root;
  MatrixXf lower;

  // Either p or 1 - p for each example.
  void factor(const float* covariance, const VectorXf& p) {
    const int64_t count = p.size();
    root.resize(count);
    lower.resize(count, count);
    for (int64_t j = 0; j < count; ++j) root[j] = std::sqrt(std::max(0.F, p[j] * (1 - p[j])));
    for (int64_t j = 0; j < count; ++j) {
      for (int64_t i = j; i < count; ++i) lower(i, j) = root[i] * covariance[j * count + i] * root[j];
      lower(j, j) += 1;
    }
    const Eigen::LLT<Eigen::Ref<MatrixXf>> in_place(lower);
    if (in_place.info() != Eigen::Success) throw Error("the Gaussian process's covariance is not positive definite");
  }
};

// Newton's method for a. Each step starts from the residual, so it also removes the rounding errors of the last.
VectorXf find_mode(const float* covariance, const VectorXf& target) {
  constexpr int kMaxSteps = 50;
  constexpr float kSettled = 0.02;  // of a logit; what remains after such a step is about its square
  const int64_t count = target.size();
  const Eigen::Map<const MatrixXf> k(covariance, count, count);
  VectorXf a = VectorXf::Zero(count), f = a, p = a;
  Curvature curvature;
  for (int step = 0; step < kMaxSteps; ++step) {
    for (int64_t i = 0; i < count; ++i) p[i] = kernels::sigmoid(f[i]);
    curvature.factor(covariance, p);
    const VectorXf residual = target - p - a;
    VectorXf solved = curvature.root.cwiseProduct(k * residual);
    curvature.lower.triangularView<Eigen::Lower>().solveInPlace(solved);
    curvature.lower.transpose().triangularView<Eigen::Upper>().solveInPlace(solved);
    a += residual - curvature.root.cwiseProduct(solved);
    const VectorXf before = std::exchange(f, k * a);
    if ((f - before).cwiseAbs().maxCoeff() < kSettled) break;
  }
  return a;
}

}  // namespace

NamedTensors fit_gaussian_process(const Examples& examples, const Settings& /*settings*/) {
  const int64_t count = examples.count(), questions = questions_for(examples.classes);
  require_room(count, questions);
  const Tensor covariance = covariances(examples.features, examples.features);
  Tensor weights = Tensor::empty({questions, count});
  const float* k = covariance.data();
  float* modes = weights.mutable_data();
  for_each_item(questions, [&](int64_t question) {
    const int64_t yes = questions == 1 ? 1 : question;
    VectorXf target(count);
    for (int64_t i = 0; i < count; ++i) target[i] = examples.labels[i] == yes ? 1 : 0;
    std::copy_n(find_mode(k, target).data(), count, modes + question * count);
  });
  return {{"examples", examples.features}, {"weights", weights}};
}

// L is as large as K, so it is not stored but computed again.
Stage open_gaussian_process(const Stored& stored) {
  const Tensor examples = stored.floats("examples", {Stored::kAny, stored.features});
  const int64_t count = examples.size(0), questions = questions_for(stored.classes);
  const Tensor weights = stored.floats("weights", {questions, count});
  require_room(count, questions);
  const Tensor covariance = covariances(examples, examples);
  const float *k = covariance.data(), *a = weights.data();
  const auto curvatures = std::make_shared<std::vector<Curvature>>(questions);
  for_each_item(questions, [&](int64_t question) {
    (*curvatures)[question].factor(k, VectorXf::Map(a + question * count, count).cwiseAbs());
  });

  return [=](const Tensor& x) {
    const int64_t rows = x.size(0);
    const Tensor cross = covariances(x, examples);
    const Eigen::Map<const MatrixXf> columns(cross.data(), count, rows);
    Tensor logits = matmul(cross, weights, {.b = true});
    float* logit = logits.mutable_data();
    for_each_item(questions, [&](int64_t question) {
      const Curvature& curvature = (*curvatures)[question];
      MatrixXf explained = curvature.root.asDiagonal() * columns;
      curvature.lower.triangularView<Eigen::Lower>().solveInPlace(explained);
      for (int64_t row = 0; row < rows; ++row) {
        const float variance = std::max(0.F, kPriorDeviation * kPriorDeviation - explained.col(row).squaredNorm());
        logit[row * questions + question] /= std::sqrt(1 + std::numbers::pi_v<float> * variance / 8);
      }
    });
    const Tensor yes = sigmoid(questions == 1 ? concatenate({-logits, logits}, 1) : logits);
    return yes / sum(yes, {.axes = {1}, .keep = true});
  };
}

}  // namespace effnet::classical
