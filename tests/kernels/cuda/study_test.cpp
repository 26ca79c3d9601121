// The loops of `effnet train` and `predict` on a card: the image cache, augmentation and graphs together.
#include "effnet/apps/study/card/card_check.h"
#include "effnet/apps/study/infer/inference_step.h"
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
  const Fusion fp32(*card, false);
  CHECK(relative_error(study.train(recipe, *card).network->state().at("classifier.weight"), expected) < 1e-3);
  for (int epoch = 0; epoch < recipe.epochs; ++epoch) {
    CHECK(study.state.history[epoch].train_loss == doctest::Approx(on_cpu.history[epoch].train_loss));
    CHECK(study.state.history[epoch].validation_loss == doctest::Approx(on_cpu.history[epoch].validation_loss));
  }
}

TEST_CASE("a fused fit that is stopped and resumed, and so captures other steps, gives the same bits") {
  const auto card = test_card(Needs::sm80);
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
  CHECK(check_card(*card, CardJob::training(network, 64, 4, {}, false)).problem() == "");
  CHECK(check_card(*card, CardJob::inference(CardJob::Kind::logits, network, 64, 3)).problem() == "");
}

TEST_CASE("a batch that overflows fp16 is predicted in fp32") {
  const auto card = test_card(Needs::sm80);
  if (!card) return;
  Monitor quiet;
  const Model model = model_for(card_recipe(), {"a", "b"}, quiet);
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
