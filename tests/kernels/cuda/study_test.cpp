// The loops of `effnet train` and `predict` on a card: the image cache, augmentation and graphs together.
#include "effnet/apps/study/card/card_check.h"
#include "effnet/apps/study/card/card_trust.h"
#include "effnet/apps/study/card/machine.h"
#include "effnet/apps/study/infer/inference_step.h"
#include "effnet/apps/study/recipe/settings.h"
#include "effnet/layers/conv_norm.h"
#include "effnet/tensor/trace.h"
#include "effnet/tests/apps/study/many_threads.h"
#include "effnet/tests/apps/study/small_study.h"
#include "effnet/tests/kernels/cuda/card.h"
#include "effnet/tests/support/tensors.h"

using namespace effnet;
using namespace effnet::testing;

namespace {

// Twelve training images make two batches an epoch. So by the third epoch every step is a replay.
constexpr PhantomOptions kFewPhantoms{.train_per_class = 4, .test_per_class = 1, .size = 32};

Recipe card_recipe() {
  return parse_recipe("width = 0.1\nbatch_size = 6\nepochs = 4\nkeep = 'last'\noptimizer = 'sgd'\nlr = 0.02", "",
                      small_recipe());
}

}  // namespace

TEST_CASE("fitting in fp32 follows the CPU, through validation, thawing and replays") {
  const auto card = test_card();
  if (!card) return;
  SmallStudy study(kFewPhantoms);
  Recipe recipe = card_recipe();
  recipe.freeze_epochs = 1;
  recipe.size = 64;
  recipe.lr = 1e-3;  // small enough that rounding is not amplified from step to step
  const Tensor expected = study.train(recipe).network->state().at("classifier.weight");
  const FitState on_cpu = study.state;
  const ScopedMode fp32(*card, {.checks = false, .precision = DeviceMode::Precision::fp32});
  CHECK(relative_error(study.train(recipe, *card).network->state().at("classifier.weight"), expected) < 1e-3);
  for (int epoch = 0; epoch < recipe.epochs; ++epoch) {
    CHECK(study.state.history[epoch].train_loss == doctest::Approx(on_cpu.history[epoch].train_loss));
    CHECK(study.state.history[epoch].validation_loss == doctest::Approx(on_cpu.history[epoch].validation_loss));
  }
}

TEST_CASE("fp32 rules out only the fused kernels that round, and the ladder's last rung all of them") {
  const auto card = test_card(Needs::sixteen_bits);
  if (!card) return;
  MBConv block({.in = 8, .out = 8});
  ConvNorm unit({.in = 8, .out = 8, .kernel = 3});
  Random random(1);
  const Tensor x = Tensor::normal({2, 6, 6, 8}, random, 1, *card);
  const Tensor expected = unit(x.to(Device::cpu())).detach();
  block.to(*card);
  unit.to(*card);
  const auto last_op_of_unit = [&] {
    std::string name;
    const Trace trace([&](const TracedOp& op) { name = op.name; });
    CHECK(relative_error(unit(x), expected) < 1e-5);
    return name;
  };
  const ScaledGradients as_in_training;
  CHECK(block(x).dtype() == card->backend().fused()->activation_type());

  Monitor quiet;
  const Machine machine(parse_recipe("device = 'cuda'\nprecision = 'fp32'", ""), quiet);
  CHECK(machine.description().ends_with("), fp32"));
  CHECK(block(x).dtype() == DType::f32);
  CHECK(last_op_of_unit() == "norm_activate");

  while (const auto lower = rung_below(*card)) card->set_mode(*lower);
  CHECK(flags_for(card->mode()) == "--no-graphs --no-overlap --no-fuse --precision fp32");
  CHECK(last_op_of_unit() == "relu");
  Recipe recorded;
  machine.record(recorded);
  CHECK(!recorded.fuse);
}

TEST_CASE("a fused fit that is stopped and resumed, and so captures other steps, gives the same bits") {
  const auto card = test_card(Needs::sixteen_bits);
  if (!card) return;
  struct Stopping : Monitor {
    int steps = 0;
    bool stop_requested() override { return ++steps == 5; }
  } stopping;
  SmallStudy study(kFewPhantoms);
  const NamedTensors whole = study.train(card_recipe(), *card).network->state();

  const TemporaryFolder folder;
  CHECK_THROWS_AS(study.train(card_recipe(), *card, stopping, folder / "checkpoint"), Interrupted);
  for (const auto& entry : study.train(card_recipe(), *card, stopping, folder / "checkpoint").network->state()) {
    REQUIRE_MESSAGE(entry.second.values() == whole.at(entry.first).values(), entry.first);
  }
}

TEST_CASE("threads take turns on a card, through packing, captures and replays") {
  const auto card = test_card();
  if (!card) return;
  ManyThreads(*card, {.backbone = "efficientnet_b0", .width = 0.1, .depth = 0.1, .size = 40}, 2, 2).check();
}

TEST_CASE("the card passes its check") {
  const auto card = test_card();
  if (!card) return;
  const Architecture network{.backbone = "efficientnet_b0", .width = 0.1, .depth = 0.1, .size = 64, .classes = 2};
  CHECK(check_card(*card, CardJob::training(network, 64, 4, step_settings({}))).problem() == "");
  CHECK(check_card(*card, CardJob::inference(CardJob::Kind::logits, network, 64, 3)).problem() == "");
}

TEST_CASE("a batch that overflows fp16 is predicted in fp32") {
  const auto card = test_card(Needs::sixteen_bits);
  if (!card) return;
  Monitor quiet;
  for (const Recipe& recipe : {card_recipe(), parse_recipe("model = 'small_cnn'\nsize = 32", "")}) {
    const Model model = model_for(recipe, {"a", "b"}, quiet);
    Random random(1);
    Tensor last = model.network->head().parameters()[0];
    last.copy_from(Tensor::normal(last.shape(), random));
    const Tensor images = Tensor::normal({2, 32, 32, 3}, random, 1e6);
    const Tensor expected = InferenceStep(*model.network, Device::cpu()).logits(images);

    model.network->to(*card);
    InferenceStep inference(*model.network, *card);
    for (int run = 0; run < 3; ++run) CHECK(relative_error(inference.logits(images), expected) < 1e-3);
    const NoGrad no_grad;
    CHECK(!std::isfinite(sum((*model.network)(images.to(*card))).item()));
  }
}
