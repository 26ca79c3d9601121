// Training in fp16 on a Turing card: the loss scale, and what an overflow does.
#include "effnet/apps/study/card/machine.h"
#include "effnet/apps/study/recipe/settings.h"
#include "effnet/layers/mbconv.h"
#include "effnet/tests/apps/study/small_study.h"
#include "effnet/tests/simulator/simulator.h"
#include "effnet/tests/support/adam_in_ops.h"
#include "effnet/tests/support/tensors.h"

namespace effnet::testing {
namespace {

Device turing_card() {
  const Device card = Device::cuda(simulator::add_card({.capability = 75, .shared_kilobytes = 64}));
  card.set_mode({.checks = false});
  return card;
}

// One block, and a loss whose gradient at the block's output has this size.
struct ScaledBlock {
  ScaledBlock(Device device, float gradient_size) {
    Random random(1);
    x = Tensor::normal({2, 6, 6, 8}, random, 1, device);
    y_grad = Tensor::normal(x.shape(), random, gradient_size, device);
    block.to(device);
  }

  static MBConv seeded_block() {
    Device::cpu().seed(1);
    return MBConv({.in = 8, .out = 8});
  }

  Tensor loss() {
    const Tensor y = block(x);
    type = y.dtype();
    return sum(cast(y, DType::f32) * y_grad);
  }

  void step(Optimizer& optimizer) {
    optimizer.zero_grad();
    optimizer.scaled([&] { return loss(); }).backward();
    optimizer.step();
  }

  MBConv block = seeded_block();
  Tensor x, y_grad;
  DType type = DType::f32;
};

TEST_CASE("gradients too small for fp16 are right, whether a loop scales its loss or not") {
  constexpr float kTiny = 1e-7F;  // two of fp16's smallest steps
  const Device card = turing_card();
  for (const double clip : {0.0, 1e-7}) {
    const auto update_on = [&](Device device, bool scales) {
      ScaledBlock one(device, kTiny);
      Sgd optimizer(one.block.parameters(), {.learning_rate = 1e6, .max_gradient_norm = clip});
      const Tensor before = optimizer.weights().clone();
      if (scales) {
        one.step(optimizer);
      } else {
        one.loss().backward();
        optimizer.step();
      }
      CHECK(one.type == (scales && !device.is_host() ? DType::f16 : DType::f32));
      return (optimizer.weights() - before).to(Device::cpu());
    };
    const Tensor expected = update_on(Device::cpu(), true);
    CHECK(relative_error(update_on(card, true), expected) < 0.005);
    CHECK(relative_error(update_on(card, false), expected) < 1e-4);
  }
}

template <class Rule>
void check_skipping() {
  const Device card = turing_card();
  ScaledBlock one(card, 30), on_cpu(Device::cpu(), 30);
  Rule optimizer(one.block.parameters(), {.weight_decay = 0.1}),
      exact(on_cpu.block.parameters(), {.weight_decay = 0.1});
  const std::vector<float> before = optimizer.weights().values();
  StepGraphs graphs(card);
  for (int step = 0; step < 8 && optimizer.status().steps == 0; ++step) {
    CHECK((optimizer.weights().values() == before));
    graphs.run({}, [&] { one.step(optimizer); });
  }
  const kernels::UpdateState status = optimizer.status();
  CHECK(status.skipped_steps >= 2);
  CHECK(graphs.replays() == status.skipped_steps);
  CHECK(status.refused_steps == 0);
  CHECK(status.loss_scale == std::ldexp(1.F, 14 - 2 * status.skipped_steps));

  // The step that counted was a first one.
  on_cpu.step(exact);
  CHECK(status.gradient_norm == doctest::Approx(exact.status().gradient_norm).epsilon(0.005));
  CHECK(relative_error(optimizer.state().at("first"), exact.state().at("first")) < 0.005);

  Rule resumed(on_cpu.block.parameters(), {});
  resumed.load_state(optimizer.state());
  CHECK(resumed.status().loss_scale == status.loss_scale);
}

TEST_CASE("a step that overflows changes only the loss scale, also in a graph and for a user's optimizer") {
  check_skipping<AdamW>();
  check_skipping<AdamInOps>();
}

TEST_CASE("the loss scale doubles after 200 good steps, and at 1 takes no more blame") {
  const kernels::UpdateRule rule{.scales_loss = true};
  kernels::UpdateState state{.loss_scale = 2};
  for (int step = 0; step < 399; ++step) begin_update(rule, state, 64);
  CHECK(state.loss_scale == 4);
  CHECK(state.gradient_norm == 2);
  for (int step = 0; step < 3; ++step) begin_update(rule, state, INFINITY);
  CHECK(state.loss_scale == 1);
  CHECK(state.skipped_steps == 1);
  CHECK(state.refused_steps == 2);
}

TEST_CASE("a checkpoint from before the loss scale goes on in fp32") {
  ScaledBlock one(turing_card(), 1e-3F);
  Sgd optimizer(one.block.parameters(), {});
  one.step(optimizer);
  NamedTensors old = optimizer.state();
  old["status"] = old["status"].alias({28}).clone();
  optimizer.load_state(old);
  one.step(optimizer);
  CHECK(one.type == DType::f32);
  CHECK(optimizer.status().steps == 2);
}

TEST_CASE("activations that overflow fp16 are no divergence: the training goes on in fp32") {
  struct Notes : Monitor {
    std::string text;
    void note(const std::string& sentence) override { text += sentence; }
  } notes;
  const Machine listening(parse_recipe("device = 'cpu'", ""), notes);
  const Device card = turing_card();
  const Recipe recipe = parse_recipe("width = 0.375", "", small_recipe());
  const Model model = model_for(recipe, {"a", "b"}, notes);
  Classifier& network = *model.network;
  network.to(card);
  network.train();
  Random random(1);
  Tensor images = Tensor::normal({4, 32, 32, 3}, random, 1e6, card);
  const std::vector labels{0, 1, 0, 1};
  TrainingStep step(network, fixed_batch(step_settings(recipe), network, images, labels));
  Tally tally;
  const auto update = [&] {  // from two batches
    step.run(labels, {.images_in_update = 8, .last = false}, tally);
    step.settle(tally);
    step.run(labels, {.images_in_update = 8, .first = false}, tally);
  };

  update();
  CHECK(contains(notes.text, "goes on in fp32"));
  CHECK(step.optimizer().status().steps == 0);
  for (const auto& entry : network.state()) CHECK_MESSAGE(std::isfinite(sum(entry.second).item()), entry.first);
  update();
  step.settle(tally);
  CHECK(step.optimizer().status().steps == 1);
  CHECK(tally.count == 8);

  images.copy_from(images * NAN);
  CHECK_THROWS_AS(update(), Diverged);
}

TEST_CASE("a short fit in fp16 follows the CPU's losses") {
  SmallStudy study({.train_per_class = 4, .test_per_class = 1, .size = 32});
  const Recipe recipe = parse_recipe(
      "width = 0.375\nsize = 64\nbatch_size = 6\nepochs = 3\noptimizer = 'sgd'\nlr = 1e-3", "", small_recipe());
  study.train(recipe);
  const FitState on_cpu = study.state;
  study.train(recipe, turing_card());
  for (int epoch = 0; epoch < recipe.epochs; ++epoch) {
    CHECK(study.state.history[epoch].train_loss == doctest::Approx(on_cpu.history[epoch].train_loss).epsilon(0.002));
  }
}

}  // namespace
}  // namespace effnet::testing
