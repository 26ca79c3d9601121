// What decides a card's speed and can be counted without one: launches, waits, allocations, captures and memory, at
// full size on a simulated H100.
#include "effnet/apps/study/infer/inference_step.h"
#include "effnet/apps/study/infer/predict_files.h"
#include "effnet/kernels/backend.h"
#include "effnet/tensor/autograd.h"
#include "effnet/tests/apps/study/small_study.h"
#include "effnet/tests/simulator/simulator.h"

namespace effnet::testing {
namespace {

class PlannedH100 {
 public:
  explicit PlannedH100(size_t memory_bytes = simulator::kH100.memory_bytes) : device(open(memory_bytes)) {
    device.set_mode({.checks = false});  // nothing is computed
  }

  Model model(Recipe recipe) const {
    recipe.weights = kNoWeights;
    const SkipInitialization unset;
    Monitor quiet;
    Model result = model_for(recipe, {"a", "b", "c"}, quiet);
    result.network->to(device);
    return result;
  }

 private:
  static Device open(size_t memory_bytes) {
    simulator::CardModel card = simulator::kH100;
    card.memory_bytes = memory_bytes;
    return Device::cuda(simulator::add_card(card));
  }

  simulator::PlanOnly plan_only_;

 public:
  const Device device;
};

simulator::Counts counts_of(const std::function<void()>& work) {
  const simulator::Counts before = simulator::counts();
  work();
  return simulator::counts() - before;
}

struct StepBudget {
  const char* recipe;
  int batch;
  size_t launches, cublas_calls;
  double most_mib;
};

TEST_CASE("a training step keeps to its launches and its memory, and then only replays") {
  for (const StepBudget& budget : {StepBudget{"", 256, 358, 0, 3950},
                                   {"", 32, 359, 0, 600},
                                   {"b3-balanced", 32, 574, 6, 1220},
                                   {"b4-tenfold", 16, 749, 0, 939.9}}) {
    INFO(std::string(budget.recipe), " at batch ", budget.batch);
    const PlannedH100 card;
    Recipe recipe = *budget.recipe != 0 ? load_recipe(budget.recipe) : Recipe();
    recipe.batch_size = budget.batch;
    const Model model = card.model(recipe);
    const std::vector<int> labels(budget.batch);
    const Tensor images = Tensor::empty({budget.batch, 224, 224, 3}, card.device);
    TrainingStep step(*model.network, fixed_batch(step_settings(recipe), *model.network, images, labels));
    Tally tally;
    const auto run = [&] { step.run(labels, {budget.batch}, tally); };

    run();
    const simulator::Counts captured = counts_of(run), replayed = counts_of(run);
    CHECK(captured.captures == 1);
    CHECK(captured.launches <= budget.launches);
    CHECK(captured.cublas_calls == budget.cublas_calls);
    CHECK(captured.copies <= 2);  // clearing the gradients, and uploading the random numbers' offset
    CHECK(captured.allocations + replayed.allocations == 0);
    CHECK(captured.host_waits + replayed.host_waits == 0);
    CHECK(replayed.launches == 1);  // which logs the loss
    const size_t peak = card.device.memory().peak + card.device.backend().scratch_bytes();
    CHECK(static_cast<double>(peak) / (1 << 20) < budget.most_mib);
  }
}

TEST_CASE("B0 infers in three launches a block, and a replay is all that a later batch costs") {
  for (const int batch : {1, 256}) {
    const PlannedH100 card;
    const Model model = card.model({});
    InferenceStep inference(*model.network, card.device);
    const Tensor images = inference.input({batch, 224, 224, 3});
    const auto run = [&] { inference.queue(images); };
    run();
    const simulator::Counts captured = counts_of(run);
    CHECK(captured.launches == 3 * 16 + 5);  // stem, head, classifier, bias and the copy of the logits
    CHECK(captured.copies + captured.cublas_calls == 0);
    CHECK((counts_of(run) == simulator::Counts{}));
  }
}

TEST_CASE("once its graphs are made, an epoch waits for the card only at its end and allocates nothing") {
  struct Counting : Monitor {
    std::vector<simulator::Counts> at_epoch_ends;
    void note(const std::string& sentence) override {
      if (sentence.starts_with("epoch")) at_epoch_ends.push_back(simulator::counts());
    }
  } monitor;
  constexpr int kSteps = 24;
  SmallStudy study({.train_per_class = 4 * kSteps / 3, .test_per_class = 2, .size = 32});
  const PlannedH100 card;
  const Recipe recipe = parse_recipe("batch_size = 4\nepochs = 4\nkeep = 'last'", "", small_recipe());
  const simulator::Counts start = simulator::counts();
  study.train(recipe, card.device, monitor, {});

  REQUIRE(monitor.at_epoch_ends.size() == 4);
  CHECK((monitor.at_epoch_ends[3] - start).captures == 1);
  const simulator::Counts epoch = monitor.at_epoch_ends[3] - monitor.at_epoch_ends[2];
  CHECK(epoch.host_waits == 3);  // for the losses, the optimizer's status and the validation logits
  CHECK(epoch.allocations == 0);
  CHECK(epoch.uploaded_bytes < 512 * kSteps);  // less than one image a step, and no weights
}

TEST_CASE("tensors past 2^31 elements take the 16-bit kernels, and those past 2^32 the plain ones") {
  for (const int batch : {2048, 4096}) {  // B0's largest tensor has 1.2 million elements an image
    const PlannedH100 card(size_t{1} << 39);
    const Model model = card.model({});
    const Tensor images = Tensor::empty({batch, 224, 224, 3}, card.device);
    const auto features = [&] { return model.network->backbone().pooled(images); };
    model.network->train();
    CHECK((counts_of([&] { sum(features()).backward(); }).cublas_calls > 0) == (batch == 4096));
    model.network->eval();
    const NoGrad no_grad;
    CHECK(counts_of(features).cublas_calls == 0);  // inference never stores that tensor
  }
}

TEST_CASE("a tensor of more than 2^31 pixels is refused") {
  const PlannedH100 card(size_t{1} << 39);
  const Tensor images = Tensor::empty({43'000, 224, 224, 3}, card.device);
  CHECK_ERROR("past the limit of 2^31 - 1", (*card.model({}).network)(images));
}

TEST_CASE("predictions keep the order of their files, however far decoding runs ahead of the card") {
  const SmallStudy study({.train_per_class = 1, .test_per_class = 1, .size = 32});
  const PlannedH100 card;
  const auto classifier = network_classifier(card.model(small_recipe()), card.device);
  std::vector<std::string> paths(2400);
  for (int i = 0; i < std::ssize(paths); ++i)
    paths[i] = study.set.path(i % 5).string() + (i % 999 == 0 ? ".missing" : "");
  size_t done = 0;
  predict_files(*classifier, card.device, paths, [&](const Prediction& prediction) {
    REQUIRE(prediction.path == paths.at(done));
    REQUIRE(prediction.error.empty() == (done++ % 999 != 0));
  });
  CHECK(done == paths.size());
}

}  // namespace
}  // namespace effnet::testing
