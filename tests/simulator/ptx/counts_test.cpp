// The bytes, instructions and launches of B0 at 224 pixels on each card. They are counts, and not times.
#include <fmt/core.h>

#include <cstdlib>
#include <nlohmann/json.hpp>

#include "effnet/apps/study/infer/inference_step.h"
#include "effnet/tests/apps/study/small_study.h"
#include "effnet/tests/simulator/simulator.h"

namespace effnet::testing {
namespace {

struct ImageCost {
  double megabytes, million_instructions;  // an image
  int launches;                            // a batch
};

struct CardCosts {
  ImageCost training, inference;
};

ImageCost cost_of(int batch, const std::function<void()>& work) {
  const auto so_far = [] { return nlohmann::json::parse(simulator::work_as_json()); };
  const nlohmann::json before = so_far();
  work();
  const nlohmann::json after = so_far();
  const auto grown = [&](const char* key) { return after[key].get<double>() - before[key].get<double>(); };
  return {grown("bytes") / 1e6 / batch, grown("instructions") / 1e6 / batch, static_cast<int>(grown("launches"))};
}

CardCosts costs_on(const simulator::CardModel& card, int batch) {
  const Device device = Device::cuda(simulator::add_card(card));
  device.set_mode({.graphs = false, .checks = false});
  const Recipe recipe{.weights = kNoWeights};
  Monitor quiet;
  const Model model = model_for(recipe, {"a", "b", "c"}, quiet);
  Classifier& network = *model.network;
  network.to(device);
  Random random(1);
  const Tensor images = Tensor::normal({batch, 224, 224, 3}, random, 1, device);
  const auto finished = [&](const std::function<void()>& work) {
    device.synchronize();
    return cost_of(batch, [&] { work(), device.synchronize(); });
  };

  network.train();
  const std::vector<int> labels(batch);
  TrainingStep step(network, fixed_batch(step_settings(recipe), network, images, labels));
  Tally tally;
  const ImageCost training = finished([&] { step.run(labels, {batch}, tally); });
  REQUIRE(step.optimizer().status().steps == 1);

  InferenceStep inference(network, device);
  inference.queue(Tensor::zeros({1, 32, 32, 3}, device));  // packs the weights
  const CardCosts costs{training, finished([&] { inference.queue(images); })};
  for (const ImageCost& cost : {costs.training, costs.inference}) {
    MESSAGE(fmt::format("{}, batch {}: {:.1f} MB and {:.2f} million instructions an image, {} launches", card.name,
                        batch, cost.megabytes, cost.million_instructions, cost.launches));
  }
  return costs;
}

void check_within(const ImageCost& cost, const ImageCost& most) {
  CHECK(cost.megabytes <= most.megabytes);
  CHECK(cost.million_instructions <= most.million_instructions);
  CHECK(cost.launches <= most.launches);
}

// With one image the weights count for much, so docs/gpu.md shows a larger batch, which EFFNET_BATCH asks for.
TEST_CASE("the counts of B0 do not grow, and a T4 moves about the bytes of an H100") {
  const char* const larger = std::getenv("EFFNET_BATCH");
  const int batch = larger != nullptr ? std::atoi(larger) : 1;
  const CardCosts t4 = costs_on(simulator::kT4, batch), a100 = costs_on(simulator::kA100, batch),
                  h100 = costs_on(simulator::kH100, batch);
  CHECK(t4.training.megabytes <= 1.2 * h100.training.megabytes);
  CHECK(t4.inference.megabytes <= 1.2 * h100.inference.megabytes);
  if (batch > 1) return;
  check_within(t4.training, {386, 64, 362});
  check_within(t4.inference, {24.5, 12.5, 54});
  check_within(a100.training, {391, 65.5, 358});
  check_within(a100.inference, {24.5, 13.4, 54});
  check_within(h100.training, {395, 67.5, 358});
  check_within(h100.inference, {24.5, 13.8, 54});
}

}  // namespace
}  // namespace effnet::testing
