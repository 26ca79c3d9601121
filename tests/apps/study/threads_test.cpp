// Several threads that predict at once.
#include "effnet/tests/apps/study/many_threads.h"

namespace effnet::testing {

TEST_CASE("threads predict with one thread's bits, on their own models or on one") {
  const HeadConfig deep{.hidden = {6}, .batch_norm = true};
  ManyThreads(Device::cpu(), {.backbone = "efficientnet_b0", .width = 0.25, .depth = 0.1, .size = 64, .head = deep}, 4,
              5)
      .check();
  ManyThreads(Device::cpu(), {.backbone = "resnet18", .size = 40}, 3, 1).check();
}

TEST_CASE("threads that make new models each get their seed's weights") {
  const auto weights_of = [](int seed) {
    const Model model = new_model({.architecture = {.width = 0.5, .depth = 0.1},
                                   .classes = {"a", "b"},
                                   .weights = kNoWeights,
                                   .seed = static_cast<uint64_t>(seed)});
    return model.network->state().at("conv_head.weight").values();
  };
  const auto weights = on_threads(4, weights_of);
  for (int seed = 0; seed < 4; ++seed) CHECK((weights[seed] == weights_of(seed)));
  CHECK((weights[0] != weights[1]));
}

TEST_CASE("a scope sets the mode of its own thread and device alone") {
  const Fusion plain_ops(Device::cpu(), false);
  CHECK(!Device::cpu().fuses());
  CHECK(Device::reference().fuses());
  CHECK(std::async(std::launch::async, [] { return Device::cpu().fuses(); }).get());
}

}  // namespace effnet::testing
