// The blocks that are made of ConvNorm units, in a card's 16 bits. Where the build has cuDNN, that convolves.
#include "effnet/layers/fused_mbconv.h"
#include "effnet/models/backbones/inception_blocks.h"
#include "effnet/tensor/graph.h"
#include "effnet/tests/kernels/cuda/card.h"
#include "effnet/tests/support/tensors.h"

namespace effnet::testing {
namespace {

// A stem, a block of each kind and a head, with smooth activations where there is a choice.
class Sampler : public Sequential {
 public:
  explicit Sampler(bool with_own_stem) {
    using inception::Pooling;
    const std::vector<inception::Branch> branches{{"a", {{8}}}, {"b", {{8}, {8, {1, 3}}}, Pooling::average}};
    if (with_own_stem) append(Stem({.out = 16, .padding = Padding::same}));
    if (!with_own_stem)
      append(ConvNorm({.in = 3, .out = 16, .kernel = 5, .stride = 2, .activation = Activation::silu}));
    append(FusedMBConv({.in = 16, .out = 16, .expansion = 2}));
    append(inception::Residual({{16, branches, inception::Numbering::dot, 1e-3F}, 0.5F}));
    append(inception::Mixed({16, {{"a", {{8, 3, 2}}}, {.pooling = Pooling::max}}, inception::Numbering::dot, 1e-3F}));
    append(ConvHead({.in = 24, .out = 32}));
    append(Lambda(global_average_pool));
  }
};

struct SamplerOptions {
  bool with_own_stem;
  int frozen = 0;  // of the first layers
  DType rounding = DType::f32;
  int steps = 1;
};

struct SamplerResults {
  Tensor trained, gradients, inferred;
};

SamplerResults run_sampler(Device device, const SamplerOptions& options) {
  Device::cpu().seed(1);
  Sampler network(options.with_own_stem);
  Random random(2);
  const auto rounded = [&](const Tensor& x) { return as_f32(cast(x.detach(), options.rounding)); };
  for (Tensor& weight : network.parameters()) weight.copy_from(rounded(weight));
  network.to(device);
  for (int i = 0; i < options.frozen; ++i) network.steps_with_parameters()[i]->freeze();
  Sgd optimizer(network.parameters(), {});
  const Tensor images = rounded(Tensor::normal({4, 22, 18, 3}, random)).to(device);
  const Tensor grad = Tensor::normal({4, 32}, random, 1, device);

  SamplerResults results{.trained = Tensor::zeros({4, 32}, device)};
  const ScaledGradients large_enough_for_fp16;
  StepGraphs graphs(device);
  for (int step = 0; step < options.steps; ++step) {
    graphs.run({}, [&] {
      optimizer.zero_grad();
      const Tensor features = network(images);
      results.trained.copy_from(features);
      features.backward(grad);
    });
  }
  CHECK(graphs.replays() == options.steps - 1);
  results.gradients = optimizer.gradients();
  network.eval();
  const NoGrad no_grad;
  results.inferred = network(images);
  return results;
}

TEST_CASE("full convolutions, pools and joins follow the CPU, also behind frozen layers, and replay their own bits") {
  const auto card = test_card();
  if (!card) return;
  const FusedKernels* fused = card->backend().fused();
  const DType type = fused != nullptr ? fused->activation_type() : DType::f32;
  for (const SamplerOptions& options : {SamplerOptions{true}, {false}, {true, 1}, {false, 3}}) {
    INFO("own stem ", options.with_own_stem, ", frozen ", options.frozen);
    const SamplerResults actual = run_sampler(*card, options), exact = run_sampler(Device::cpu(), options),
                         rough = run_sampler(Device::cpu(), {options.with_own_stem, options.frozen, type});
    for (const auto result : {&SamplerResults::trained, &SamplerResults::gradients, &SamplerResults::inferred}) {
      CHECK(relative_error(actual.*result, exact.*result) <
            1e-5 + kRoundings * relative_error(rough.*result, exact.*result));
    }
    if (options.frozen == 0) continue;
    const SamplerResults replayed = run_sampler(*card, {options.with_own_stem, options.frozen, DType::f32, 3});
    CHECK((replayed.gradients.values() == actual.gradients.values()));
  }
}

// On the very numbers that the card holds, so that rounding cannot make another pixel the largest.
TEST_CASE("global pools read 16 bits, of either type and joined, and give each its gradient in its own") {
  const auto card = test_card();
  if (!card) return;
  const auto results = [](Device device) {
    Random random(1);
    const Tensor a = cast(Tensor::normal({2, 5, 3, 8}, random, 1, device), DType::bf16).set_requires_grad();
    const Tensor b =
        cast(cast(Tensor::normal({2, 5, 3, 4}, random, 1, device), DType::bf16), DType::f16).set_requires_grad();
    const Tensor maps = concatenate({a, b}, 3), pooled = global_max_pool(maps) + global_average_pool(maps);
    CHECK(maps.dtype() == (device.is_host() ? DType::f32 : DType::bf16));
    pooled.backward(Tensor::normal(pooled.shape(), random, 1, device));
    return std::array{pooled, a.grad(), b.grad()};
  };
  const auto actual = results(*card), exact = results(Device::cpu());
  CHECK(relative_error(actual[0], exact[0]) < 1e-6);
  for (const int i : {1, 2}) CHECK(relative_error(actual[i], exact[i]) < 0x1p-7);  // two roundings to bf16
}

TEST_CASE("a card that is kept to fp32 convolves exactly") {
  const auto card = test_card();
  if (!card) return;
  const ScopedMode fp32(*card, {.checks = false, .precision = DeviceMode::Precision::fp32});
  const SamplerResults actual = run_sampler(*card, {false}), exact = run_sampler(Device::cpu(), {false});
  for (const auto result : {&SamplerResults::trained, &SamplerResults::gradients, &SamplerResults::inferred}) {
    CHECK(relative_error(actual.*result, exact.*result) < 1e-5);
  }
}

}  // namespace
}  // namespace effnet::testing
