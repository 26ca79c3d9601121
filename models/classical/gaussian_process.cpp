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

#include <cmath>
#include <numbers>
#include <utility>

#include "effnet/kernels/platform/error.h"
#include "effnet/kernels/platform/system.h"
#include "effnet/models/classical/cholesky.h"
#include "effnet/models/classical/distances.h"
#include "effnet/models/classical/methods.h"

namespace effnet::classical {
namespace {

// The prior: logits of about +-kPriorDeviation, and a length scale of sqrt(features).
constexpr float kPriorDeviation = 5, kPriorSharpness = 0.5;

Tensor covariances(const Tensor& a, const Tensor& b) {
  return gaussian_kernel(a, b, kPriorSharpness) * (kPriorDeviation * kPriorDeviation);
}

// Two classes need one question: "is it the second?".
int64_t questions_for(int64_t classes) { return classes == 2 ? 1 : classes; }

void require_room(int64_t examples, int64_t questions) {
  if (const std::string why = obstacle(Kind::gaussian_process, examples); !why.empty()) throw Error(why);
  const double bytes = sizeof(float) * std::pow(examples, 2) * (static_cast<double>(questions) / 2 + 3);
  if (bytes <= static_cast<double>(available_memory())) return;
  throw OutOfMemory(fmt::format("gaussian_process needs {:.1f} GiB for {} examples, more than is free. Use svm",
                                bytes / (1 << 30), examples));
}

// sqrt(W), as a column, and L.
struct Curvature {
  Tensor root;
  Cholesky factor;

  // `p` is a column of either p or 1 - p for each example.
  Curvature(const Tensor& covariance, const Tensor& p)
      : root(sqrt(relu(p * (1 - p)))),
        factor(p.size(),
               [count = p.size(), k = covariance.data(), r = root.data()](int64_t i, int64_t j, std::span<float> part) {
                 for (float& entry : part) {
                   entry = r[i] * k[i * count + j] * r[j] + (i == j ? 1.F : 0.F);
                   ++j;
                 }
               }) {}
};

// Newton's method for a. Each step starts from the residual, so it also removes the rounding errors of the last.
Tensor find_mode(const Tensor& covariance, const Tensor& target) {
  constexpr int kMaxSteps = 50;
  constexpr float kSettled = 0.02;  // of a logit; what remains after such a step is about its square
  Tensor a = Tensor::zeros(target.shape()), f = a;
  for (int step = 0; step < kMaxSteps; ++step) {
    const Tensor p = sigmoid(f), residual = target - p - a;
    const Curvature curvature(covariance, p);
    a = a + (residual - curvature.root * curvature.factor.solve(curvature.root * matmul(covariance, residual)));
    const Tensor before = std::exchange(f, matmul(covariance, a));
    if (max(abs(f - before)).item() < kSettled) break;
  }
  return a;
}

}  // namespace

NamedTensors fit_gaussian_process(const Examples& examples, const Settings& /*settings*/) {
  const int64_t count = examples.count(), questions = questions_for(examples.classes);
  require_room(count, questions);
  const Tensor covariance = covariances(examples.features, examples.features);
  std::vector<Tensor> modes;
  for (int64_t yes = examples.classes - questions; yes < examples.classes; ++yes) {
    std::vector<float> target(count);
    for (int64_t i = 0; i < count; ++i) target[i] = examples.labels[i] == yes ? 1 : 0;
    modes.push_back(reshape(find_mode(covariance, Tensor::from({count, 1}, target)), {1, count}));
  }
  return {{"examples", examples.features}, {"weights", concatenate(modes, 0)}};
}

// L is half as large as K, so it is not stored but computed again.
Stage open_gaussian_process(const Stored& stored) {
  const Tensor examples = stored.floats("examples", {Stored::kAny, stored.features});
  const int64_t count = examples.size(0), questions = questions_for(stored.classes);
  const Tensor weights = stored.floats("weights", {questions, count});
  require_room(count, questions);
  const Tensor covariance = covariances(examples, examples);
  std::vector<Curvature> curvatures;
  for (int64_t question = 0; question < questions; ++question)
    curvatures.emplace_back(covariance, reshape(abs(slice(weights, 0, question, question + 1)), {count, 1}));

  return [=](const Tensor& x) {
    const Tensor cross = covariances(x, examples), columns = permute(cross, {1, 0});
    std::vector<Tensor> variances;
    for (const Curvature& curvature : curvatures) {
      const Tensor explained = curvature.factor.whiten(curvature.root * columns);
      variances.push_back(
          relu(kPriorDeviation * kPriorDeviation - sum(explained * explained, {.axes = {0}, .keep = true})));
    }
    const Tensor spreads = sqrt(1 + concatenate(variances, 0) * (std::numbers::pi_v<float> / 8));
    const Tensor logits = matmul(cross, weights, {.b = true}) / permute(spreads, {1, 0});
    const Tensor yes = sigmoid(questions == 1 ? concatenate({-logits, logits}, 1) : logits);
    return yes / sum(yes, {.axes = {1}, .keep = true});
  };
}

}  // namespace effnet::classical
