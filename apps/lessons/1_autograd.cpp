// Lesson 1: gradients by the chain rule, an op of your own, and gradient descent. See docs/lessons/1-autograd.md.
#include "effnet/apps/lessons/claims.h"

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
  Claims claims;

  // x is used twice, so its gradient is the sum of two shares: d(x x + 3 x)/dx = 2 x + 3.
  Tensor x = Tensor::from({3}, {-1, 0, 2}).set_requires_grad();
  sum(x * x + 3 * x).backward();
  claims.check(agree(x.grad(), Tensor::from({3}, {1, 3, 7})), "the gradient of x x + 3 x at -1, 0, 2 is 1, 3, 7");

  sum(x).backward();
  claims.check(agree(x.grad(), Tensor::from({3}, {2, 4, 8})), "a second backward pass adds to it");

  // Any backward function can be checked against the slope between two nearby points.
  x.grad().zero();
  sum(softplus(x)).backward();
  const float h = 0.01F;
  const Tensor slope = (softplus(x + h) - softplus(x - h)) / (2 * h);
  claims.check(agree(x.grad(), slope, 1e-3F), "our own op's gradient matches finite differences");

  // Learning is a loop of the same: fit y = inputs w, knowing only examples of y.
  Random random(1);
  const Tensor inputs = Tensor::normal({64, 2}, random), truth = Tensor::from({2, 1}, {2, -3});
  const Tensor y = matmul(inputs, truth);
  Tensor w = Tensor::zeros({2, 1}).set_requires_grad();
  for (int step = 0; step <= 40; ++step) {
    const Tensor error = matmul(inputs, w) - y, loss = mean(error * error);
    if (step % 10 == 0) std::printf("  step %2d: loss %.6f\n", step, loss.item());
    loss.backward();
    w.accumulate(-0.1F * w.grad());
    w.grad().zero();
  }
  claims.check(agree(w, truth, 0.01F), "gradient descent finds w = 2, -3");
  return claims.exit_status();
}
