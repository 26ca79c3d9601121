// Lesson 7: what label smoothing does to logits, and how four optimizers step. See docs/lessons/7-training.md.
#include "effnet/apps/lessons/claims.h"
#include "effnet/layers/ops/loss.h"
#include "effnet/optim/optimizer.h"

using namespace effnet;
using namespace effnet::lessons;

namespace {

template <class Loss>
void minimize(Optimizer&& optimizer, int steps, const Loss& loss) {
  for (int step = 0; step < steps; ++step) {
    optimizer.zero_grad();
    loss().backward();
    optimizer.step();
  }
}

// Trains three free logits on one example of class 0, and gives the probability of that class.
float confidence_after(int steps, float smoothing) {
  const Tensor logits = Tensor::zeros({1, 3}).set_requires_grad();
  minimize(Sgd({logits}, {.learning_rate = 2}), steps,
           [&] { return cross_entropy(logits, Tensor::labels({0}), {.smoothing = smoothing}); });
  const float confidence = softmax(logits).values()[0];
  std::printf("  smoothing %.1f, %4d steps: probability %.4f\n", smoothing, steps, confidence);
  return confidence;
}

// Two weights start at 1 in a valley that is 100 times as steep for the first: loss = (100 a^2 + b^2) / 2.
template <class Method, class Options>
std::vector<float> descend(const char* name, int steps, const Options& options, float steepness = 100) {
  const Tensor w = Tensor::full({1, 2}, 1).set_requires_grad();
  const Tensor curvature = Tensor::from({1, 2}, {steepness, steepness / 100});
  minimize(Method({w}, options), steps, [&] { return sum(curvature * w * w) / 2; });
  std::vector<float> end = w.values();
  std::printf("  %-14s after %3d steps: a = %7.4f, b = %7.4f\n", name, steps, end[0], end[1]);
  return end;
}

}  // namespace

int main() {
  Claims claims;

  // With smoothing s and K classes, the right class's target is 1 - s + s / K.
  const float early = confidence_after(100, 0), late = confidence_after(1000, 0);
  claims.check(1 - late < (1 - early) / 5, "without smoothing, confidence grows for ever");
  claims.check(std::abs(confidence_after(1000, 0.1F) - (0.9F + 0.1F / 3)) < 1e-4F, "with 0.1 it stops at 0.9333");

  const auto sgd = descend<Sgd>("SGD", 100, Sgd::Options{.learning_rate = 0.01});
  claims.check(std::abs(sgd[0]) < 0.01F && sgd[1] > 0.3F, "a rate that suits the steep weight is slow for the other");
  const auto momentum = descend<Sgd>("momentum", 100, Sgd::Options{.learning_rate = 0.01, .momentum = 0.9});
  claims.check(std::abs(momentum[1]) < 0.01F, "momentum gathers speed along the flat direction");

  // These divide each step by the size of that weight's own recent gradients.
  const auto rmsprop = descend<RmsProp>("RMSprop", 20, RmsProp::Options{.learning_rate = 0.01});
  const auto adam = descend<Adam>("Adam", 20, AdamOptions{.learning_rate = 0.01});
  claims.check(std::abs(rmsprop[0] - rmsprop[1]) < 1e-4F && std::abs(adam[0] - adam[1]) < 1e-4F,
               "RMSprop and Adam move both weights alike, whatever the steepness");
  claims.check(std::abs(adam[0] - 0.8F) < 0.01F, "while the gradient keeps its sign, Adam steps by about its rate");

  // On flat ground only weight decay acts. Adam adds it to the gradient, and so divides it by its own size.
  const AdamOptions decay{.learning_rate = 0.01, .weight_decay = 0.1};
  const auto coupled = descend<Adam>("Adam, decay", 20, decay, 0), apart = descend<AdamW>("AdamW, decay", 20, decay, 0);
  claims.check(std::abs(coupled[0] - adam[0]) < 1e-4F, "Adam turns a gentle decay into steps of full size");
  claims.check(std::abs(apart[0] - std::pow(0.999, 20)) < 1e-5, "AdamW shrinks a weight by rate x decay a step");
  return claims.exit_status();
}
