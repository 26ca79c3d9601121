// Summing gradients across ranks, as far as one card can show it.
#include "effnet/layers/ops/loss.h"
#include "effnet/optim/gradient_sum.h"
#include "effnet/tensor/graph.h"
#include "effnet/tests/kernels/cuda/card.h"
#include "effnet/tests/support/support.h"

namespace effnet::testing {
namespace {

// As if a second rank held the same gradients. It sums at the earliest moment, so a bucket that is begun before it is
// complete comes out wrong.
class DoublingExchange final : public kernels::Exchange {
 public:
  DoublingExchange(Device device, std::vector<int64_t>& counts) : device_(device), counts_(counts) {}

  void begin_sum(float* values, int64_t count) override {
    device_.kernels().affine(values, values, count, 2, 0);
    counts_.push_back(count);
  }
  void join() override {}

 private:
  Device device_;
  std::vector<int64_t>& counts_;
};

TEST_CASE("buckets are summed once each, when complete, and within the backward pass") {
  const auto card = test_card();
  if (!card) return;
  Trainer trainer(*card, {.network = {.width = 0.25, .depth = 0.1}, .batch = 2, .size = 32});
  const Tensor labels = Tensor::labels({0, 1}, *card), one = Tensor::full({}, 1, *card);
  const auto loss = [&] {
    card->seed(3);
    trainer.optimizer().zero_grad();
    return cross_entropy(trainer.logits(), labels);
  };
  loss().backward(one);
  const std::vector<float> expected = (trainer.optimizer().gradients() * 2).values();

  std::vector<int64_t> counts;
  GradientSum sum(trainer.optimizer(), trainer.model().parameters(), std::make_unique<DoublingExchange>(*card, counts),
                  1000);
  sum.backward(loss(), one);
  const std::vector<int64_t> of_backward = counts;
  sum.finish();
  CHECK((trainer.optimizer().gradients().values() == expected));
  CHECK(of_backward.size() >= 4);
  CHECK(counts == of_backward);

  sum.finish();  // as a rank without images
  CHECK(std::vector(counts.begin() + std::ssize(of_backward), counts.end()) == of_backward);
}

// A real card can only be a job of one, whose sums change nothing. A simulated NCCL imagines a second rank.
TEST_CASE("NCCL sums inside a captured step") {
  const auto card = test_card();
  if (!card) return;
  const int ranks = contains(card->description(), "simulated") ? 2 : 1;
  std::unique_ptr<kernels::Exchange> exchange;
  const std::string why_not = error_of([&] {
    exchange = kernels::open_nccl_exchange(card->backend(), {0, ranks, std::identity()});
  });
  if (contains(why_not, "EFFNET_NCCL")) return skip(why_not);
  REQUIRE_MESSAGE(exchange != nullptr, why_not);

  Sequential model;
  for (int layer = 0; layer < 4; ++layer) model.append(Linear({.in = 16, .out = 16}));
  model.to(*card);
  Sgd optimizer(model.parameters(), {});
  Random random(1);
  Tensor inputs = Tensor::empty({2, 16}, *card), summed = optimizer.gradients().clone();
  const Tensor labels = Tensor::labels({0, 1}, *card), one = Tensor::full({}, 1, *card);
  GradientSum sum(optimizer, model.parameters(), std::move(exchange), 100);
  bool another_rank_captures = false;
  int votes = 0, calls = 0;
  StepGraphs graphs(*card, [&](bool own) { return (++votes == 2 && another_rank_captures) || own; });
  for (int step = 0; step < 4; ++step) {
    inputs.copy_from(Tensor::normal({2, 16}, random));
    optimizer.zero_grad();
    cross_entropy(model(inputs), labels).backward(one);
    const std::vector<float> expected = (optimizer.gradients() * static_cast<float>(ranks)).values();
    votes = 0;
    another_rank_captures = step == 3;
    graphs.run({}, [&] {
      ++calls;
      optimizer.zero_grad();
      sum.backward(cross_entropy(model(inputs), labels), one);
      sum.finish();
      summed.copy_from(optimizer.gradients());
    });
    CHECK((summed.values() == expected));
  }
  CHECK(graphs.replays() == 3);
  CHECK(calls == 3);  // run, captured, and captured again with the other rank
}

}  // namespace
}  // namespace effnet::testing
