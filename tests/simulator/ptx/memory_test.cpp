// What happens when a card's memory runs out.
#include "effnet/layers/ops/ops.h"
#include "effnet/tensor/graph.h"
#include "effnet/tests/apps/study/small_study.h"
#include "effnet/tests/simulator/simulator.h"

namespace effnet::testing {
namespace {

TEST_CASE("a step that finds no room during its capture runs without a graph, and is captured later") {
  constexpr int64_t kFloatsAMiB = 1 << 18;
  const Device card = Device::cuda(simulator::add_card({.memory_bytes = 24 << 20}));
  Tensor total = Tensor::zeros({}, card);
  StepGraphs graphs(card);
  const auto step = [&] {
    graphs.run({}, [&] { total.accumulate(Tensor::zeros({12 * kFloatsAMiB}, card).alias({}) + 1); });
  };
  step();
  card.release_unused_memory();
  // These leave segments that are unused but too small, which only freeing them can mend.
  { const std::array pieces{Tensor::empty({8 * kFloatsAMiB}, card), Tensor::empty({8 * kFloatsAMiB}, card)}; }
  step();
  CHECK(graphs.replays() == 0);
  step();
  CHECK(graphs.replays() == 1);
  CHECK(total.item() == 3);
}

TEST_CASE("validation takes no more memory than the batch size allows") {
  SmallStudy study({.train_per_class = 2, .test_per_class = 40, .size = 32});
  const simulator::PlanOnly plan_only;
  const auto peak_at = [&](int batch) {
    const Device card = Device::cuda(simulator::add_card(simulator::kT4));
    card.set_mode({.checks = false});
    study.train(parse_recipe("size = 224\nepochs = 1\nbatch_size = " + std::to_string(batch), "", small_recipe()),
                card);
    return card.memory().peak;
  };
  CHECK(3 * peak_at(2) < peak_at(128));
}

}  // namespace
}  // namespace effnet::testing
