// Cards with a planted defect go down the ladder as far as they must, and sound ones are never doubted.
#include <nlohmann/json.hpp>
#include <set>

#include "effnet/apps/study/card/card_trust.h"
#include "effnet/apps/study/card/machine.h"
#include "effnet/apps/study/infer/inference_step.h"
#include "effnet/apps/study/recipe/settings.h"
#include "effnet/tests/apps/study/small_study.h"
#include "effnet/tests/simulator/simulator.h"

namespace effnet::testing {
namespace {

using Kind = simulator::Defect::Kind;

struct AllNotes : Monitor {
  std::string text;
  void note(const std::string& sentence) override { text += sentence + "\n"; }
};

struct OwnCache {
  TemporaryFolder folder;
  ScopedVariable variable{"XDG_CACHE_HOME", folder.path()};
};

Architecture tiny_network() {
  return {.backbone = "efficientnet_b0",
          .width = 0.375,
          .depth = 0.1,
          .stochastic_depth = 0.1F,
          .size = 64,
          .head = {.dropout = 0.2F},
          .classes = 2};
}

CardJob tiny_training(int batch = 4) { return CardJob::training(tiny_network(), 64, batch, step_settings({})); }
CardJob tiny_inference() { return CardJob::inference(CardJob::Kind::logits, tiny_network(), 64, 3); }

// The flags of the mode in which the card is trusted, or "cpu".
std::string rung_of(simulator::Defect defect, const CardJob& job, AllNotes& notes) {
  const int ordinal = simulator::add_card({.defect = defect});
  const Device card = Device::cuda(ordinal);
  try {
    trust_card(card, {&job, 1}, notes);
  } catch (const CardRejected&) {
    CHECK((card_or_cpu(ordinal, notes) == Device::cpu()));
    return "cpu";
  }
  return flags_for(card.mode());
}

TEST_CASE_FIXTURE(OwnCache, "each defect leads to the first rung that avoids it, and is named") {
  const std::string plain = "--no-graphs --no-overlap", unfused = plain + " --no-fuse";
  struct Planted {
    simulator::Defect defect;
    CardJob job;
    std::string rung, said;
  };
  for (const Planted& planted : std::vector<Planted>{
           {{}, tiny_training(), "", "Checking the card"},
           {{Kind::graphs, "depthwise_backward"}, tiny_training(), plain, "the gradient from a graph had other bits"},
           {{Kind::overlap, "ExpandBackwardOp"}, tiny_training(), plain, "with overlapping launches had other bits"},
           {{Kind::graphs, "folded::project"}, tiny_inference(), plain, "the logits from a graph had other bits"},
           {{Kind::wrong, "fused::stem_backward"}, tiny_training(), unfused, "the gradient of conv_stem differed"},
           {{Kind::nan, "ProjectForwardOp"}, tiny_training(), unfused, "NaN"},
           {{Kind::wrong, "folded::project"}, tiny_inference(), unfused, "the logits differed"},
           {{Kind::wrong, "update"}, tiny_training(), "cpu", "Using the CPU: the simulated small card (sm_90) failed"},
           {{Kind::wrong, "dropout"}, tiny_training(), "cpu", "differed"},
           {{Kind::wrong, "augment"}, tiny_inference(), "cpu", "the logits differed"},
           {{Kind::crash, "ProjectForwardOp"}, tiny_training(), "cpu", "illegal memory access"}}) {
    AllNotes notes;
    const std::string rung = rung_of(planted.defect, planted.job, notes);
    INFO(std::string(planted.defect.kernel), ": ", notes.text);
    CHECK(rung == planted.rung);
    CHECK(contains(notes.text, planted.said));
  }
}

TEST_CASE("wrong output from any kernel of a step fails the check") {
  const int ordinal = simulator::add_card({});
  const Device card = Device::cuda(ordinal);
  card.set_mode({.graphs = false, .overlaps = false});
  for (const CardJob& job : {tiny_training(2), tiny_inference()}) {
    card.synchronize();
    const nlohmann::json before = nlohmann::json::parse(simulator::work_as_json())["kernels"];
    REQUIRE(check_card(card, job).problem() == "");
    const nlohmann::json after = nlohmann::json::parse(simulator::work_as_json())["kernels"];
    std::set<std::string> families;
    for (const auto& item : after.items()) {
      if (item.value()["launches"] > 0 && item.value() != before.value(item.key(), nlohmann::json()))
        families.insert(item.key().substr(0, item.key().find('<')));
    }
    families.erase("plain::normalise");  // folding runs it on one pixel, and drops the result
    CHECK(families.size() > 6);
    for (const std::string& family : families) {
      simulator::set_defect(ordinal, {Kind::wrong, family.c_str()});
      CHECK_MESSAGE(check_card(card, job).problem() != "", family);
      simulator::set_defect(ordinal, {});
    }
  }
}

TEST_CASE_FIXTURE(OwnCache, "a verdict is remembered for its card, mode and batch alone") {
  const Device card = Device::cuda(simulator::add_card({.defect = {Kind::graphs, "depthwise_backward"}}));
  const auto checks = [](Device device, const CardJob& job, const DeviceMode& mode) {
    const ScopedMode scope(device, mode);
    AllNotes notes;
    const size_t before = simulator::counts().launches;
    trust_card(device, {&job, 1}, notes);
    CHECK(contains(notes.text, "Going on as with") ==
          (mode.graphs && mode.checks && contains(device.description(), "small")));
    return simulator::counts().launches > before;
  };
  CHECK(!checks(card, tiny_training(), {.checks = false}));
  CHECK(checks(card, tiny_training(), {}));
  CHECK(!checks(card, tiny_training(), {}));
  CHECK(checks(card, tiny_training(2), {}));
  CHECK(checks(card, tiny_training(), {.graphs = false}));
  CHECK(checks(Device::cuda(simulator::add_card({.name = "other"})), tiny_training(), {}));

  const ScopedVariable no_room("XDG_CACHE_HOME", folder.write("a file", ""));
  CHECK(checks(card, tiny_training(), {}));
}

TEST_CASE("rounding fails no check, whatever the batch, the head and what is frozen") {
  const Device card = Device::cuda(simulator::add_card({}));
  card.set_mode({.graphs = false, .overlaps = false});
  Random random(1);
  for (int i = 0; i < 12; ++i) {
    Architecture network = tiny_network();
    network.size = 32 + static_cast<int>(random.below(40));
    network.head = {.pooling = static_cast<HeadConfig::Pooling>(i % 3),
                    .window = 1,
                    .hidden = std::vector(i % 2, 6),
                    .batch_norm = i % 4 == 3};
    const Recipe recipe{
        .freeze_backbone = i % 6 == 5, .freeze_statistics = i % 5 == 4, .optimizer = i % 2 == 0 ? "adamw" : "sgd"};
    const int batch = std::array{1, 2, 3, 17, 6, 16}[i / 2];
    CAPTURE(i);
    CHECK(check_card(card, CardJob::training(network, network.size, batch, step_settings(recipe))).problem() == "");
    CHECK(check_card(card, CardJob::inference(CardJob::Kind::features, network, network.size, batch)).problem() == "");
  }
}

// Replays are left to the smaller networks above, as each step here takes half a minute.
TEST_CASE("B0 passes at its real size and the usual batch, on an H100's 132 multiprocessors and in a T4's fp16") {
  const Architecture b0{.backbone = "efficientnet_b0", .size = 224, .classes = 3};
  for (const simulator::CardModel& model : {simulator::kH100, simulator::kT4}) {
    const Device card = Device::cuda(simulator::add_card(model));
    card.set_mode({.graphs = false, .overlaps = model.capability >= 90});
    CHECK(check_card(card, CardJob::training(b0, 224, 16, step_settings({}))).problem() == "");
    CHECK(check_card(card, CardJob::inference(CardJob::Kind::logits, b0, 224, 16)).problem() == "");
  }
}

TEST_CASE("NaN in training is blamed on the card, unless the weights have diverged") {
  SmallStudy study({.train_per_class = 4, .test_per_class = 1, .size = 32});
  Recipe recipe = parse_recipe("width = 0.1\nbatch_size = 4\nepochs = 1", "", small_recipe());
  const auto train_on = [&](simulator::Defect defect) {
    const Device card = Device::cuda(simulator::add_card({.defect = defect}));
    card.set_mode({.checks = false});
    study.train(recipe, card);
  };
  CHECK_THROWS_AS(train_on({Kind::nan, "depthwise_backward"}), CardFault);
  recipe.lr = 1e25;
  CHECK_THROWS_AS(train_on({}), Diverged);
}

TEST_CASE("NaN in inference is redone in fp32 only where an overflow explains it, and with a note") {
  AllNotes notes;
  const Machine machine({.device = "cpu"}, notes);
  Random random(1);
  const auto logits_on = [&](simulator::Defect defect, float brightness) {
    const Device card = Device::cuda(simulator::add_card({.defect = defect}));
    card.set_mode({.checks = false});
    Classifier network(tiny_network());
    network.to(card);
    return InferenceStep(network, card).logits(Tensor::normal({2, 64, 64, 3}, random, brightness));
  };
  CHECK_THROWS_AS(logits_on({Kind::nan, "folded::project"}, 1), CardFault);
  CHECK(notes.text.empty());
  CHECK_THROWS_AS(logits_on({Kind::nan, "plain::filter_channels"}, 1e6), CardFault);
  CHECK_THROWS_AS(logits_on({}, INFINITY), Diverged);
  notes.text.clear();
  CHECK(std::isfinite(sum(logits_on({}, 1e6)).item()));
  CHECK(contains(notes.text, "run again in fp32"));
}

}  // namespace
}  // namespace effnet::testing
