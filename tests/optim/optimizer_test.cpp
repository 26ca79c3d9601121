// The update rules themselves are compared with PyTorch's in tests/reference.
#include "effnet/optim/optimizer.h"
#include "effnet/layers/modules/linear.h"
#include "effnet/layers/ops/loss.h"
#include "effnet/optim/schedule.h"
#include "effnet/tests/support/adam_in_ops.h"
#include "effnet/tests/support/tensors.h"

using namespace effnet;
using namespace effnet::testing;

namespace {

// Towards y = x0 - 2 x1 + 0.5. Returns the last loss.
float fit_line(Linear& model, Optimizer& optimizer, int steps) {
  const Tensor x = Tensor::from({4, 2}, {0, 0, 1, 0, 0, 1, 1, 1}), y = Tensor::from({4, 1}, {0.5F, 1.5F, -1.5F, -0.5F});
  Tensor loss;
  for (int step = 0; step < steps; ++step) {
    optimizer.zero_grad();
    loss = mean_squared_error(model(x), y);
    loss.backward();
    optimizer.step();
  }
  return loss.item();
}

Linear line() { return Linear({.in = 2, .out = 1, .start_at_zero = true}); }

}  // namespace

TEST_CASE("every optimizer fits a line") {
  const auto check = [](auto make) {
    Linear model = line();
    auto optimizer = make(model.parameters());
    CHECK(fit_line(model, optimizer, 400) < 1e-3);
  };
  check([](auto p) { return Sgd(p, {.learning_rate = 0.1, .momentum = 0.9, .nesterov = true}); });
  check([](auto p) { return Adam(p, {.learning_rate = 0.05}); });
  check([](auto p) { return AdamW(p, {.learning_rate = 0.05, .weight_decay = 0.001}); });
  check([](auto p) { return RmsProp(p, {.learning_rate = 0.01}); });
  check([](auto p) { return RmsProp(p, {.learning_rate = 0.02, .variant = RmsProp::Variant::tensorflow}); });
}

TEST_CASE("an optimizer resumes to the same bits") {
  Linear whole = line(), resumed = line();
  AdamW first(whole.parameters(), {.learning_rate = 0.05}), second(resumed.parameters(), {});
  fit_line(whole, first, 5);
  resumed.load_state(whole.state());
  second.load_state(first.state());
  fit_line(whole, first, 5);
  fit_line(resumed, second, 5);
  CHECK(whole.weight().values() == resumed.weight().values());
  CHECK(second.learning_rate() == 0.05F);
}

TEST_CASE("biases do not decay, and a gradient that is not finite changes nothing") {
  const Tensor matrix = Tensor::full({2, 2}, 1).set_requires_grad(), bias = Tensor::full({2}, 1).set_requires_grad();
  Sgd optimizer({bias, matrix, matrix}, {.learning_rate = 0.5, .weight_decay = 1});
  optimizer.step();
  bias.grad().copy_from(Tensor::from({2}, {1, INFINITY}));
  optimizer.step();
  CHECK(matrix.values() == std::vector<float>(4, 0.5F));
  CHECK(bias.values() == std::vector<float>(2, 1.F));
  CHECK(optimizer.status().refused_steps == 1);
}

TEST_CASE("an optimizer refuses bad settings, and parameters that have left it") {
  Linear model = line();
  CHECK_ERROR("learning rate", Sgd(model.parameters(), {.learning_rate = -1}));
  CHECK_ERROR("beta2", Adam(model.parameters(), {.beta2 = 1}));
  Sgd optimizer(model.parameters(), {});
  model.to(Device::reference());
  CHECK_ERROR("Make a new one", optimizer.step());
  model.freeze();
  CHECK_ERROR("requires a gradient", Sgd(model.parameters(), {}));
}

TEST_CASE("a rule in ops follows the built-in one through clipping, a refused step and a checkpoint") {
  Linear ours = line(), theirs = line();
  const CustomOptimizer::Options options{.learning_rate = 0.05, .weight_decay = 0.3, .max_gradient_norm = 0.5};
  AdamW built_in(ours.parameters(), {.learning_rate = 0.05, .weight_decay = 0.3, .max_gradient_norm = 0.5});
  AdamInOps first(theirs.parameters(), options);
  fit_line(theirs, first, 10);

  const std::vector<float> before = first.weights().values();
  first.gradients().copy_from(Tensor::full(first.gradients().shape(), NAN));
  first.step();
  CHECK((first.weights().values() == before));
  CHECK(first.status().refused_steps == 1);

  AdamInOps second(theirs.parameters(), options);
  second.load_state(first.state());
  fit_line(theirs, second, 10);
  fit_line(ours, built_in, 20);
  CHECK(max(abs(second.weights() - built_in.weights())).item() < 1e-4);
}

TEST_CASE("schedules") {
  const WarmupCosine cosine{.peak = 1, .floor = 0.2, .warmup_steps = 3, .total_steps = 13};
  CHECK(cosine.rate(0) == 0.25);
  CHECK(cosine.rate(3) == 1);
  CHECK(cosine.rate(8) == doctest::Approx(0.6));
  CHECK(cosine.rate(13) == 0.2);

  ReduceOnPlateau plateau{.rate = 1, .factor = 0.5, .floor = 0.3, .patience = 1};
  std::vector<double> rates;
  for (const double loss : {3., 2., 2., 2., 1., 1., 1., 1., 1.}) rates.push_back(plateau.observe(loss));
  CHECK(rates == std::vector<double>{1, 1, 1, 0.5, 0.5, 0.5, 0.3, 0.3, 0.3});
}
