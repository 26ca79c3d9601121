// The fused and folded ConvNorm against its unfused twin.
#include "effnet/layers/conv_norm.h"

#include "effnet/layers/stem.h"
#include "effnet/tests/support/tensors.h"

namespace effnet::testing {
namespace {

enum class Skip { none, inner, outer };

// The output, the gradients of both inputs and of the parameters, and the running statistics; last, the inference.
std::vector<Tensor> conv_norm_results(Device device, bool fuse, Activation activation, Skip kind,
                                      std::optional<float> fixed_scale) {
  const Fusion fusion(device, fuse);
  Device::cpu().seed(1);
  ConvNorm unit({.in = 16, .out = 16, .kernel = 3, .activation = activation, .fixed_scale = fixed_scale});
  Random random(2);
  unit.parameters().back().copy_from(Tensor::normal({16}, random));  // beta, or the bias
  unit.to(device);
  const Shape shape{2, 16, 15, 16};  // enough for Winograd
  Tensor x = Tensor::normal(shape, random, 1, device).set_requires_grad();
  const Tensor skip = Tensor::normal(shape, random, 1, device).set_requires_grad();
  ConvNorm::Skips skips;
  if (kind == Skip::inner) skips = {.inner = skip};
  if (kind == Skip::outer) skips = {.outer = skip, .keep = Tensor::from({2, 1, 1, 1}, {0.5F, 1.25F}).to(device)};
  const Tensor y = unit.forward(x, skips);
  y.backward(Tensor::normal(shape, random, 1, device));

  std::vector<Tensor> results{y, x.grad()};
  if (kind != Skip::none) results.push_back(skip.grad());
  for (const Parameter& each : unit.tensors()) results.push_back(each.is_buffer ? each.tensor : each.tensor.grad());
  unit.eval();
  const NoGrad no_grad;
  results.push_back(unit.forward(x, {skips.inner, skips.outer}));
  return results;
}

}  // namespace

TEST_CASE("ConvNorm gives its twin's outputs, gradients and running statistics") {
  for (const Activation activation : {Activation::relu, Activation::silu, Activation::none}) {
    for (const Skip skip : {Skip::none, Skip::inner, Skip::outer}) {
      for (const std::optional<float> scale : {std::optional<float>(), std::optional(0.3F)}) {
        const std::vector<Tensor> twin = conv_norm_results(Device::reference(), false, activation, skip, scale);
        const std::vector<Tensor> fused = conv_norm_results(Device::cpu(), true, activation, skip, scale);
        for (size_t i = 0; i < twin.size(); ++i) CHECK_MESSAGE(relative_error(fused[i], twin[i]) < 1e-5, "result ", i);
      }
    }
  }
}

TEST_CASE("a stem that joins no block gives its twin's outputs, gradients and running statistics") {
  const auto results = [](bool fuse) {
    const Fusion fusion(Device::cpu(), fuse);
    Device::cpu().seed(1);
    Stem stem({.out = 16, .padding = Padding::same});
    Random random(2);
    std::vector<Tensor> all{stem(Tensor::normal({2, 10, 9, 3}, random))};
    all[0].backward(Tensor::normal(all[0].shape(), random));
    for (const Parameter& each : stem.tensors()) all.push_back(each.is_buffer ? each.tensor : each.tensor.grad());
    return all;
  };
  const std::vector<Tensor> twin = results(false), fused = results(true);
  for (size_t i = 0; i < twin.size(); ++i) CHECK_MESSAGE(relative_error(fused[i], twin[i]) < 1e-5, "result ", i);
}

TEST_CASE("a frozen ConvNorm still passes a gradient to its skip, which must fit") {
  ConvNorm unit({.in = 2, .out = 3});
  unit.freeze();
  const Tensor x = Tensor::zeros({1, 1, 2, 2});
  const Tensor skip = Tensor::from({1, 1, 2, 3}, {1, -1, 2, -2, 3, 4}).set_requires_grad();
  sum(unit.forward(x, {skip})).backward();
  CHECK(skip.grad().values() == std::vector<float>{1, 0, 1, 0, 1, 1});
  CHECK_ERROR("the skip is [1, 1, 2, 2], but the output is [1, 1, 2, 3]", unit.forward(x, {x}));
}

}  // namespace effnet::testing
