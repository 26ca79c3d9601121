#include <algorithm>

#include "effnet/tests/kernels/cuda/card.h"
#include "effnet/tests/support/support.h"

namespace effnet::testing {
namespace {

TEST_CASE("the plain kernels agree with the reference") {
  if (const auto card = test_card()) check_cases(card->backend(), plain_cases());
}

TEST_CASE("the plain kernels agree with the reference when they work in small chunks") {
  if (const auto card = test_card()) check_variants(card->backend(), plain_cases(), 1);
}

TEST_CASE("the folded kernels agree with the reference") {
  if (const auto card = test_card(Needs::sixteen_bits)) check_cases(card->backend(), folded_cases());
}

TEST_CASE("every variant of the folded kernels agrees with the reference") {
  const auto card = test_card(Needs::sixteen_bits);
  if (!card) return;
  for (const auto& [kernel_case, count] : folded_variant_cases()) check_variants(card->backend(), {kernel_case}, count);
}

// A block whose weights are all 1 / 8, on an input of ones. Its biases are 0, but for the first of one layer.
std::vector<float> uniform_block(Backend& backend, int size, FoldedWeight FoldedBlockWeights::*changed, float bias,
                                 Activation activation) {
  const BlockShape shape{.in_channels = 8,
                         .depthwise = window_of({1, size, size, 16}),
                         .squeezed = 2,
                         .out_channels = 8,
                         .activation = activation};
  Trial trial(backend, backend);
  const auto layer = [&](size_t outputs, size_t inputs) {
    return FoldedWeight{trial.array(std::vector(outputs * inputs, 0.125F)), trial.array(std::vector(outputs, 0.F))};
  };
  FoldedBlockWeights weights{layer(16, 8), layer(16, 9), layer(2, 16), layer(16, 2), layer(8, 16)};
  std::vector<float> biases((weights.*changed).bias.size());
  biases[0] = bias;
  (weights.*changed).bias = trial.array(biases);
  const auto block = backend.folded()->pack_block(shape, weights);
  const ConstView x = trial.input(Role::inference, std::vector<float>(shape.input().size(), 1));
  block->run(shape, x, trial.output("y", Role::inference, shape.output().size()));
  return trial.finish()[0].values;
}

TEST_CASE("an overflow of fp16 anywhere in a folded block reaches its output") {
  const auto card = test_card(Needs::sixteen_bits);
  if (!card) return;
  using Weights = FoldedBlockWeights;
  const auto is_finite = [&](int size, FoldedWeight Weights::*layer, float bias,
                             Activation activation = Activation::silu) {
    const auto y = uniform_block(card->backend(), size, layer, bias, activation);
    return std::all_of(y.begin(), y.end(), [](float value) { return std::isfinite(value); });
  };
  for (const auto layer : {&Weights::expand, &Weights::depthwise, &Weights::reduce, &Weights::project}) {
    CHECK(is_finite(4, layer, 3e4F));
    CHECK(!is_finite(4, layer, 7e4F));
  }
  CHECK(!is_finite(4, &Weights::expand, NAN, Activation::relu6));  // which a clamp could hide
  CHECK(!is_finite(4, &Weights::depthwise, 2e5F, Activation::relu6));
  CHECK(is_finite(28, &Weights::depthwise, 3e4F));  // though the pooled sums would overflow
}

TEST_CASE("the folded kernels refuse what they cannot do") {
  const auto card = test_card(Needs::sixteen_bits);
  if (!card) return;
  const FoldedKernels& folded = *card->backend().folded();
  CHECK(folded.accepts_block({8, window_of({1, 9, 9, 48}), 2, 8}));
  CHECK(!folded.accepts_block({12, window_of({1, 9, 9, 48}), 2, 8}));
  CHECK(!folded.accepts_block({8, window_of({1, 9, 9, 48, 7}), 2, 8}));
  CHECK(!folded.accepts_block({8, window_of({1, 9, 9, 48, 3, 3}), 2, 8}));
  CHECK(!folded.accepts_block({8, window_of({4096, 512, 512, 48}), 2, 8}));
  CHECK(!folded.accepts_block({8192, window_of({1, 9, 9, 16384}), 2, 8}));
  CHECK(!folded.accepts_stem(window_of({1, 9, 9, 3, 3, 2, false, 20})));
  CHECK(!folded.accepts_head({1, 49, 20, 80}));
}

}  // namespace
}  // namespace effnet::testing
