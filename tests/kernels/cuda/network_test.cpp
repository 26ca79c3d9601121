// A whole small EfficientNet, through the engine.
#include "effnet/tensor/autograd.h"
#include "effnet/tensor/graph.h"
#include "effnet/tests/kernels/cuda/card.h"
#include "effnet/tests/support/tensors.h"

namespace effnet::testing {
namespace {

TEST_CASE("a fused network trains, and its first step agrees with the CPU's") {
  if (const auto card = test_card(Needs::sixteen_bits)) check_training(*card);
}

TEST_CASE("an unfused network trains, and its first step agrees with the CPU's") {
  const auto card = test_card();
  if (!card) return;
  const Fusion unfused(*card, false);
  check_training(*card);
}

TEST_CASE("replayed steps give the bits of eager ones") {
  const auto card = test_card();
  if (!card) return;
  constexpr int kSteps = 3;
  const Trainer::Options options{.batch = 2, .size = 32};
  Trainer eager(*card, options);
  for (int step = 0; step < kSteps; ++step) eager.step();
  Trainer replayed(*card, options);
  StepGraphs graphs(*card);
  for (int step = 0; step < kSteps; ++step) graphs.run({}, [&] { replayed.step(); });
  CHECK(graphs.replays() == kSteps - 1);
  CHECK(replayed.loss() == eager.loss());
  const NamedTensors expected = eager.model().state();
  for (const auto& [name, tensor] : replayed.model().state()) CHECK((tensor.values() == expected.at(name).values()));
}

TEST_CASE("inference agrees with the CPU, also as a graph") {
  const auto card = test_card(Needs::sixteen_bits);
  if (!card) return;
  const Trainer::Options options{
      .network = {.width = 0.5, .depth = 0.5, .padding = Padding::same}, .batch = 3, .size = 45};
  Trainer expected(Device::cpu(), options), actual(*card, options);
  const NoGrad no_grad;
  for (int pass = 0; pass < 20; ++pass) expected.logits();  // running statistics that suit the images
  actual.model().load_state(expected.model().state());
  expected.model().eval();
  actual.model().eval();
  const Tensor eager = actual.logits(), exact = expected.logits();
  expected.round_weights(DType::f16);
  CHECK(relative_error(eager, exact) < kRoundings * relative_error(expected.logits(), exact));

  Tensor replayed = Tensor::zeros(eager.shape(), *card);
  StepGraphs graphs(*card);
  for (int pass = 0; pass < 2; ++pass) {
    replayed.zero();
    graphs.run({}, [&] { replayed.copy_from(actual.logits()); });
  }
  CHECK(graphs.replays() == 1);
  CHECK((replayed.values() == eager.values()));
}

}  // namespace
}  // namespace effnet::testing
