#include "effnet/layers/modules/linear.h"
#include "effnet/layers/ops/loss.h"
#include "effnet/tensor/graph.h"
#include "effnet/tests/kernels/cuda/card.h"
#include "effnet/tests/support/adam_in_ops.h"
#include "effnet/tests/support/tensors.h"

namespace effnet::testing {
namespace {

TEST_CASE("a user's optimizer and dense targets replay as a graph, at each step's own rate") {
  const auto card = test_card();
  if (!card) return;
  const auto weights_on = [](Device device) {
    Linear model({.in = 2, .out = 2, .start_at_zero = true});
    model.to(device);
    AdamInOps optimizer(model.parameters(), {.weight_decay = 0.1});
    const auto table = [&](const std::vector<float>& values) { return Tensor::from({2, 2}, values).to(device); };
    const Tensor x = table({1, 2, -3, 0.5F});
    const Targets targets{table({1, 1, 0, NAN}), table({1, 1, 1, 0})};
    StepGraphs graphs(device);
    for (int step = 1; step <= 5; ++step) {
      optimizer.set_learning_rate(0.02F * static_cast<float>(step));
      graphs.run({}, [&] {
        optimizer.zero_grad();
        sigmoid_cross_entropy(model(x), targets).backward();
        optimizer.step();
      });
    }
    return optimizer.weights().to(Device::cpu());
  };
  CHECK(max(abs(weights_on(*card) - weights_on(Device::cpu()))).item() < 1e-4);
}

}  // namespace
}  // namespace effnet::testing
