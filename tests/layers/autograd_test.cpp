#include "effnet/layers/modules/dropout.h"
#include "effnet/layers/modules/linear.h"
#include "effnet/tests/layers/gradient_check.h"

using namespace effnet;
using namespace effnet::testing;

namespace {

// The examples of autograd.h and module.h.
Tensor cube(const Tensor& x) {
  const Tensor value = x.detach();
  return record("cube", value * value * value, {x},
                [value](const Tensor& grad) { return Gradients{grad * 3 * value * value}; });
}

class Perceptron : public Module {
 public:
  Tensor forward(const Tensor& x) override { return second_(relu(first_(x))); }

 private:
  Child<Linear> first_ = add("first", Linear({.in = 4, .out = 5}));
  Child<Linear> second_ = add("second", Linear({.in = 5, .out = 2}));
};

}  // namespace

TEST_CASE("an op written outside the library has a gradient") {
  check_gradients({{2, 3}}, [](const Tensors& x) { return cube(silu(x[0])); });
}

TEST_CASE("gradients add up over uses and over backward passes") {
  const Tensor x = Tensor::full({}, 3).set_requires_grad();
  for (const float total : {108.F + 6, 2 * (108.F + 6)}) {
    const Tensor square = x * x;
    (square * square + square).backward();
    CHECK(x.grad().item() == total);
  }
}

TEST_CASE("nothing is recorded without gradients, and a backward pass frees what it used") {
  const Tensor x = Tensor::zeros({1000}).set_requires_grad();
  x.grad_buffer();
  const size_t before = Device::cpu().memory().in_use;
  {
    const NoGrad no_grad;
    CHECK(!silu(x).requires_grad());
  }
  const Tensor loss = sum(silu(silu(x)));
  loss.backward();
  CHECK(Device::cpu().memory().in_use - before < x.bytes());
}

TEST_CASE("a backward pass that would be wrong is refused") {
  Tensor x = Tensor::full({2}, 1).set_requires_grad();
  CHECK_ERROR("not a single number", silu(x).backward());
  CHECK_ERROR("depends on nothing", sum(x.detach()).backward());
  const Tensor once = sum(silu(x));
  once.backward();
  CHECK_ERROR("already", once.backward());
  const Tensor stale = sum(silu(x));
  x.zero();
  CHECK_ERROR("an input of silu has been changed", stale.backward());
  const Tensor wrong = record("mine", Tensor::zeros({}), {x}, [](const Tensor& grad) { return Gradients{grad}; });
  CHECK_ERROR("mine: a gradient of f32 [] was given for a tensor of f32 [2]", wrong.backward());
}

TEST_CASE("a module names, saves, loads and freezes its tensors") {
  Perceptron model, other;
  const Tensor x = Tensor::full({3, 4}, 1);
  CHECK(model.parameter_count() == 25 + 12);
  CHECK(model(x).values() != other(x).values());
  NamedTensors state = model.state();
  other.load_state(state);
  CHECK(model(x).values() == other(x).values());

  state["first.weight"].zero();
  state["second.bias"] = Tensor::zeros({3});
  CHECK_ERROR("second.bias has the shape [3], but the model needs [2]", other.load_state(state));
  state.erase("second.bias");
  CHECK_ERROR("second.bias is missing", other.load_state(state));
  CHECK(model(x).values() == other(x).values());

  model.freeze();
  CHECK(model.mode() != other.mode());
  CHECK(!model.is_training());
  CHECK(!model(x).requires_grad());
}

TEST_CASE("dropout keeps the mean and follows the seed, and stochastic depth drops whole samples") {
  const Tensor ones = Tensor::full({400, 100}, 1);
  Dropout dropout(0.25F);
  Device::cpu().seed(4);
  const Tensor first = dropout(ones);
  CHECK(mean(first).item() == doctest::Approx(1).epsilon(0.01));
  CHECK(mean(equal(first, Tensor::zeros({}))).item() == doctest::Approx(0.25).epsilon(0.01));
  CHECK(dropout(ones).values() != first.values());
  Device::cpu().seed(4);
  CHECK(dropout(ones).values() == first.values());
  dropout.eval();
  CHECK(dropout(ones).is(ones));

  for (const float kept : sum(StochasticDepth(0.5F)(ones), {{1}}).values()) CHECK((kept == 0 || kept == 200));
  CHECK_ERROR("less than 1", Dropout(1));
}
