// Each kind of network in 16 bits: what it stores at full size, and what it computes at a small one.
#include "effnet/apps/study/card/card_check.h"
#include "effnet/apps/study/card/machine.h"
#include "effnet/apps/study/train/training_step.h"
#include "effnet/layers/fused/fusion.h"
#include "effnet/tests/apps/study/small_study.h"
#include "effnet/tests/simulator/simulator.h"

namespace effnet::testing {
namespace {

using Names = std::vector<std::string>;
constexpr int kOddBatch = 3;  // no weight has so many filters

bool is_wide_fp32(const Tensor& x) {
  return x.dtype() == DType::f32 && x.rank() == 4 && x.size(0) == kOddBatch && x.size(1) > 1;
}

// The ops and layers that give feature maps in fp32. A gradient has its tensor's type, and widening one is an op too.
Names fp32_maps_of(const std::function<void()>& work) {
  Names names;
  const Watch ops([&](const TracedOp& op) {
    if (is_wide_fp32(op.output)) names.emplace_back(op.name);
  });
  const Watch layers([&](Module& /*module*/, const Tensor& /*input*/, const Tensor& output) {
    if (is_wide_fp32(output)) names.emplace_back("a layer");
  });
  work();
  return names;
}

TEST_CASE("no network holds feature maps in fp32 between its stem and its pooling, and B models never load cuDNN") {
  struct Network {
    std::string backbone;
    HeadConfig::Pooling pooling;
    Names allowed;  // the convolution of the image itself, or the pooled windows
  };
  using enum HeadConfig::Pooling;
  const ScaledGradients as_in_training;
  const simulator::PlanOnly plan_only;
  for (const simulator::CardModel& model : {simulator::kT4, simulator::kH100}) {
    const Device card = Device::cuda(simulator::add_card(model));
    for (const Network& kind : {Network{"efficientnet_b3", window, {"cast"}},
                                {"efficientnet_b0", max, {}},
                                {"tf_efficientnetv2_b0", average, {}},
                                {"resnet18", max, {"conv2d"}},
                                {"resnet50", average, {"conv2d"}},
                                {"inception_v3", average, {"conv2d"}},
                                {"inception_resnet_v2", average, {"conv2d"}},
                                {"small_cnn", average, {"conv2d"}}}) {
      INFO(kind.backbone, " on the ", std::string(model.name));
      const auto network = unset_network({.backbone = kind.backbone,
                                          .stochastic_depth = kind.allowed == Names{"conv2d"} ? 0 : 0.2F,
                                          .size = 224,
                                          .head = {.pooling = kind.pooling},
                                          .classes = 2});
      network->to(card);
      const Tensor images = Tensor::empty({kOddBatch, 224, 224, 3}, card);
      const size_t cudnn_calls = simulator::counts().cudnn_calls;
      for (const size_t frozen : {size_t{0}, network->backbone().blocks().size() / 2}) {
        network->backbone().freeze_first(static_cast<int>(frozen));
        CHECK(fp32_maps_of([&] { sum((*network)(images)).backward(); }) == kind.allowed);
      }
      network->eval();
      const NoGrad no_grad;
      CHECK(fp32_maps_of([&] { network->logits_and_features(images); }) == kind.allowed);
      if (kind.backbone.starts_with("efficientnet_b")) CHECK(simulator::counts().cudnn_calls == cudnn_calls);
    }
  }
}

TEST_CASE("each kind of network passes the card's check") {
  const Device card = Device::cuda(simulator::add_card(simulator::kA100));
  card.set_mode({.graphs = false, .overlaps = false});
  const HeadConfig windows{.pooling = HeadConfig::Pooling::window, .window = 2};
  for (const Architecture& network :
       {Architecture{.backbone = "resnet18", .size = 40, .classes = 2},
        {.backbone = "tf_efficientnetv2_b0", .width = 0.25, .depth = 0.3, .size = 64, .classes = 2},
        {.backbone = "efficientnet_b0", .width = 0.1, .depth = 0.1, .size = 64, .head = windows, .classes = 2},
        {.backbone = "inception_v3", .size = 75, .classes = 2}}) {
    INFO(network.backbone);
    CHECK(check_card(card, CardJob::inference(CardJob::Kind::logits, network, network.size, 1)).problem() == "");
    if (network.backbone == "inception_v3") continue;  // its blocks train in tests/kernels/cuda
    CHECK(check_card(card, CardJob::training(network, network.size, 2, step_settings({}))).problem() == "");
  }
}

TEST_CASE("full convolutions pass that check in a T4's fp16") {
  const Device card = Device::cuda(simulator::add_card(simulator::kT4));
  card.set_mode({.graphs = false, .overlaps = false});
  for (const Architecture& network :
       {Architecture{.backbone = "small_cnn", .size = 24, .classes = 2},
        {.backbone = "tf_efficientnetv2_b0", .width = 0.25, .depth = 0.3, .size = 64, .classes = 2}}) {
    CHECK(check_card(card, CardJob::training(network, network.size, 2, step_settings({}))).problem() == "");
  }
}

TEST_CASE("the card's check finds a wrong kernel among those of full convolutions") {
  const int ordinal = simulator::add_card({});
  const Device card = Device::cuda(ordinal);
  card.set_mode({.graphs = false, .overlaps = false});
  const Architecture network{.backbone = "small_cnn", .size = 24, .classes = 2};
  const CardJob training = CardJob::training(network, 24, 2, step_settings({}));
  const CardJob inference = CardJob::inference(CardJob::Kind::logits, network, 24, 2);
  const auto problem = [&](const CardJob& job, const char* kernel) {
    simulator::set_defect(ordinal, {simulator::Defect::Kind::wrong, kernel});
    return check_card(card, job).problem();
  };
  CHECK(problem(training, "no kernel") == "");
  CHECK(problem(inference, "no kernel") == "");
  for (const char* kernel :
       {"normalise<", "normalise_backward", "GradientMomentsJob", "pool_elements", "pool_gradients"})
    CHECK_MESSAGE(problem(training, kernel) != "", kernel);
  CHECK(problem(inference, "finish_convolution") != "");
}

TEST_CASE("frozen blocks run folded inside the training graph, and are packed only once") {
  const simulator::PlanOnly plan_only;
  const Device card = Device::cuda(simulator::add_card(simulator::kH100));
  for (const char* backbone : {"efficientnet_b0", "tf_efficientnetv2_b0", "resnet18"}) {
    INFO(std::string(backbone));
    const auto network =
        unset_network({.backbone = backbone, .stochastic_depth = backbone[0] == 'r' ? 0 : 0.2F, .classes = 2});
    network->to(card);
    StepSettings settings = step_settings({});
    settings.frozen_blocks = 7;
    apply_freezing(settings, *network);
    const std::vector<int> labels(8);
    TrainingStep step(*network, fixed_batch(settings, *network, Tensor::empty({8, 224, 224, 3}, card), labels));
    Tally tally;
    step.run(labels, {8}, tally);

    // On this card only folded layers give fp16.
    std::vector<DType> types;
    const std::vector<Module*> blocks = network->backbone().blocks();
    const Watch watch([&](Module& module, const Tensor& /*input*/, const Tensor& output) {
      if (std::ranges::count(std::span(blocks).first(8), &module) > 0) types.push_back(output.dtype());
    });
    const simulator::Counts before = simulator::counts();
    for (int i = 0; i < 3; ++i) step.run(labels, {8}, tally);
    std::vector<DType> expected(7, DType::f16);
    expected.push_back(DType::bf16);
    CHECK(types == expected);  // once, in the capture, which would refuse to pack
    CHECK((simulator::counts() - before).captures == 1);
  }
}

TEST_CASE("frozen blocks follow the CPU on a card that trains in bf16, and if they overflow it goes on in fp32") {
  struct Notes : Monitor {
    std::string text;
    void note(const std::string& sentence) override { text += sentence; }
  } notes;
  const Machine listening(parse_recipe("device = 'cpu'", ""), notes);
  const Device card = Device::cuda(simulator::add_card({}));
  const Model model = model_for(small_recipe(), {"a", "b"}, notes);
  Classifier& network = *model.network;
  StepSettings settings = step_settings({});
  settings.frozen_blocks = 3;
  CHECK(check_card(card, CardJob::training(network.architecture(), 64, 4, settings)).problem() == "");

  network.to(card);
  network.train();
  apply_freezing(settings, network);
  Random random(1);
  Tensor images = Tensor::normal({4, 32, 32, 3}, random, 1, card);
  const std::vector labels{0, 1, 0, 1};
  TrainingStep step(network, fixed_batch(settings, network, images, labels));
  Tally tally;
  const auto update = [&] {
    step.run(labels, {4}, tally);
    step.settle(tally);
  };
  notes.text.clear();
  update();
  CHECK(notes.text.empty());
  images.copy_from(images * 1e6F);
  update();
  CHECK(contains(notes.text, "goes on in fp32"));
  update();
  CHECK(step.optimizer().status().steps == 2);
  CHECK(tally.count == 8);
  for (const Parameter& each : network.tensors()) CHECK_MESSAGE(std::isfinite(sum(each.tensor).item()), each.name);
  images.copy_from(images * NAN);
  CHECK_THROWS_AS(update(), Diverged);
}

TEST_CASE("growing images cost one graph a size") {
  struct Counting : Monitor {
    std::vector<size_t> captures{simulator::counts().captures};  // before, and after each epoch
    void note(const std::string& sentence) override {
      if (sentence.starts_with("epoch")) captures.push_back(simulator::counts().captures);
    }
  } monitor;
  SmallStudy study({.train_per_class = 8, .test_per_class = 1, .size = 32});
  const simulator::PlanOnly plan_only;
  const Device card = Device::cuda(simulator::add_card(simulator::kH100));
  card.set_mode({.checks = false});
  const char* recipe = "size = 128\nstart_size = 64\nfreeze_blocks = 3\nbatch_size = 4\nepochs = 9";
  study.train(parse_recipe(recipe, "", small_recipe()), card, monitor, {});

  std::string each_epoch;
  for (size_t i = 1; i < monitor.captures.size(); ++i)
    each_epoch += std::to_string(monitor.captures[i] - monitor.captures[i - 1]);
  CHECK(each_epoch == "100100100");
}

}  // namespace
}  // namespace effnet::testing
