// Lesson 7: what label smoothing does to logits, and how four optimizers step. See docs/lessons/7-training.md.
#include "effnet/apps/lessons/lesson.h"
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

// Trains three free logits on one example of class 0, and gives the probability of that class before each step.
Series confidence(const char* name, float smoothing) {
  const Tensor logits = Tensor::zeros({1, 3}).set_requires_grad();
  Series series{name};
  minimize(Sgd({logits}, {.learning_rate = 2}), 1000, [&] {
    series.points.push_back({series.points.size() + 1.0, softmax(logits).values()[0]});
    return cross_entropy(logits, Tensor::labels({0}), {.smoothing = smoothing});
  });
  return series;
}

// Two weights start at 1 in a valley that is 100 times as steep for the first: loss = (100 a^2 + b^2) / 2. Gives their
// path, with a as x and b as y.
template <class Method, class Options>
Series descend(const char* name, int steps, const Options& options, float steepness = 100) {
  const Tensor w = Tensor::full({1, 2}, 1).set_requires_grad();
  const Tensor curvature = Tensor::from({1, 2}, {steepness, steepness / 100});
  Series path{.name = name, .ringed = steps, .remark = "after " + std::to_string(steps)};
  const auto note_place = [&] { path.points.push_back({w.values()[0], w.values()[1]}); };
  minimize(Method({w}, options), steps, [&] {
    note_place();
    return sum(curvature * w * w) / 2;
  });
  note_place();
  return path;
}

metrics::Point end_of(const Series& path) { return path.points.back(); }

}  // namespace

int main() {
  Lesson lesson("7-training");

  // With smoothing s and K classes, the right class's target is 1 - s + s / K.
  const Series sure = confidence("no smoothing", 0), smoothed = confidence("smoothing 0.1", 0.1F);
  lesson.check(1 - end_of(sure).y < (1 - sure.points[100].y) / 5, "without smoothing, confidence grows for ever");
  lesson.check(std::abs(end_of(smoothed).y - (0.9 + 0.1 / 3)) < 1e-4, "with 0.1 it stops at 0.9333");

  const auto sgd = descend<Sgd>("SGD", 100, Sgd::Options{.learning_rate = 0.01});
  lesson.check(std::abs(end_of(sgd).x) < 0.01F && end_of(sgd).y > 0.3F,
               "a rate that suits the steep weight is slow for the other");
  const auto momentum = descend<Sgd>("momentum", 100, Sgd::Options{.learning_rate = 0.01, .momentum = 0.9});
  lesson.check(std::abs(end_of(momentum).y) < 0.01F, "momentum gathers speed along the flat direction");

  // These divide each step by the size of that weight's own recent gradients.
  const auto rmsprop = descend<RmsProp>("RMSprop", 20, RmsProp::Options{.learning_rate = 0.01});
  const auto adam = descend<Adam>("Adam", 20, AdamOptions{.learning_rate = 0.01});
  lesson.check(
      std::abs(end_of(rmsprop).x - end_of(rmsprop).y) < 1e-4F && std::abs(end_of(adam).x - end_of(adam).y) < 1e-4F,
      "RMSprop and Adam move both weights alike, whatever the steepness");
  lesson.check(std::abs(end_of(adam).x - 0.8F) < 0.01F,
               "while the gradient keeps its sign, Adam steps by about its rate");

  // On flat ground only weight decay acts. Adam adds it to the gradient, and so divides it by its own size.
  const AdamOptions decay{.learning_rate = 0.01, .weight_decay = 0.1};
  const auto coupled = descend<Adam>("Adam, decay", 20, decay, 0), apart = descend<AdamW>("AdamW, decay", 20, decay, 0);
  lesson.check(std::abs(end_of(coupled).x - end_of(adam).x) < 1e-4F,
               "Adam turns a gentle decay into steps of full size");
  lesson.check(std::abs(end_of(apart).x - std::pow(0.999, 20)) < 1e-5, "AdamW shrinks a weight by rate x decay a step");

  return lesson.finish({draw(LinePlot{"Label smoothing",
                                      {.title = "step", .unit = Axis::logarithmic},
                                      {.title = "the right class's probability", .unit = Axis::percent},
                                      {sure, smoothed}}),
                        draw(LinePlot{"Down a valley, from (1, 1) to (0, 0)",
                                      {"the steep weight"},
                                      {"the flat weight"},
                                      {sgd, momentum, rmsprop, adam}})});
}
