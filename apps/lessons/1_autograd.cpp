// Lesson 1: gradients by the chain rule, an op of your own, and gradient descent. See docs/lessons/1-autograd.md.
#include "effnet/apps/lessons/lesson.h"

using namespace effnet;
using namespace effnet::lessons;

namespace {

// An op computes its result, and records how a gradient of that result becomes a gradient of its input.
// softplus(x) = log(1 + e^x), whose slope is sigmoid(x).
Tensor softplus(const Tensor& x) {
  const Tensor value = x.detach();
  return record("softplus", log(1 + exp(value)), {x},
                [value](const Tensor& grad) { return Gradients{grad * sigmoid(value)}; });
}

}  // namespace

int main() {
  Lesson lesson("1-autograd");

  // x is used twice, so its gradient is the sum of two shares: d(x x + 3 x)/dx = 2 x + 3.
  Tensor x = Tensor::from({3}, {-1, 0, 2}).set_requires_grad();
  sum(x * x + 3 * x).backward();
  lesson.check(agree(x.grad(), Tensor::from({3}, {1, 3, 7})), "the gradient of x x + 3 x at -1, 0, 2 is 1, 3, 7");

  sum(x).backward();
  lesson.check(agree(x.grad(), Tensor::from({3}, {2, 4, 8})), "a second backward pass adds to it");

  // Any backward function can be checked against the slope between two nearby points.
  Tensor z = evenly(-4, 4, 33).set_requires_grad();
  sum(softplus(z)).backward();
  const auto slope = [&](float h) { return (softplus(z + h) - softplus(z - h)) / (2 * h); };
  lesson.check(agree(z.grad(), slope(0.01F), 1e-3F), "our own op's gradient matches finite differences");
  Series errors{.style = Series::dotted_line};
  for (const float h : {1.F, 0.1F, 1e-2F, 1e-3F, 1e-4F, 1e-5F, 1e-6F})
    errors.points.push_back({h, norm(slope(h) - z.grad()) / norm(z.grad())});
  lesson.check(errors.points.back().y > 100 * errors.points[2].y, "too small an h drowns in rounding");

  // Learning is a loop of the same: fit y = inputs w, knowing only examples of y.
  Random random(1);
  const Tensor inputs = Tensor::normal({64, 2}, random), truth = Tensor::from({2, 1}, {2, -3});
  const Tensor y = matmul(inputs, truth);
  Tensor w = Tensor::zeros({2, 1}).set_requires_grad();
  Series losses;
  for (int step = 0; step <= 40; ++step) {
    const Tensor error = matmul(inputs, w) - y, loss = mean(error * error);
    losses.points.push_back({1.0 * step, loss.item()});
    loss.backward();
    w.accumulate(-0.1F * w.grad());
    w.grad().zero();
  }
  lesson.check(agree(w, truth, 0.01F), "gradient descent finds w = 2, -3");

  return lesson.finish(
      {draw(LinePlot{
           "An op of our own", {"x"}, {}, {curve("softplus", z, softplus(z)), curve("its gradient", z, z.grad())}}),
       draw(LinePlot{"Finite differences against autograd",
                     {.title = "h", .low = 1e-6, .unit = Axis::logarithmic},
                     {.title = "relative error", .unit = Axis::logarithmic},
                     {errors}}),
       draw(LinePlot{"Gradient descent", {"step"}, {.title = "loss", .unit = Axis::logarithmic}, {losses}})});
}
