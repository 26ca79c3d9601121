// The fused and folded ConvNorm against its unfused twin.
#include "effnet/layers/conv_norm.h"

#include "effnet/tests/support/tensors.h"

namespace effnet::testing {
namespace {

// The output, the gradients of both inputs and of the parameters, and the running statistics; last, the inference.
std::vector<Tensor> conv_norm_results(Device device, bool fuse, bool relu, bool has_skip) {
  const Fusion fusion(device, fuse);
  Device::cpu().seed(1);
  ConvNorm unit({.in = 16, .out = 16, .kernel = 3, .relu = relu});
  unit.to(device);
  Random random(2);
  const Shape shape{2, 16, 15, 16};  // enough for Winograd
  Tensor x = Tensor::normal(shape, random, 1, device).set_requires_grad();
  const Tensor skip = has_skip ? Tensor::normal(shape, random, 1, device).set_requires_grad() : Tensor();
  const Tensor y = unit.forward(x, skip);
  y.backward(Tensor::normal(shape, random, 1, device));

  std::vector<Tensor> results{y, x.grad()};
  if (has_skip) results.push_back(skip.grad());
  for (const Parameter& each : unit.tensors()) results.push_back(each.is_buffer ? each.tensor : each.tensor.grad());
  unit.eval();
  const NoGrad no_grad;
  results.push_back(unit.forward(x, skip));
  return results;
}

}  // namespace

TEST_CASE("ConvNorm gives its twin's outputs, gradients and running statistics") {
  for (const bool relu : {true, false}) {
    for (const bool has_skip : {true, false}) {
      const std::vector<Tensor> twin = conv_norm_results(Device::reference(), false, relu, has_skip);
      const std::vector<Tensor> fused = conv_norm_results(Device::cpu(), true, relu, has_skip);
      for (size_t i = 0; i < twin.size(); ++i) CHECK_MESSAGE(relative_error(fused[i], twin[i]) < 1e-5, "result ", i);
    }
  }
}

TEST_CASE("a frozen ConvNorm still passes a gradient to its skip, which must fit") {
  ConvNorm unit({.in = 2, .out = 3});
  unit.freeze();
  const Tensor x = Tensor::zeros({1, 1, 2, 2});
  const Tensor skip = Tensor::from({1, 1, 2, 3}, {1, -1, 2, -2, 3, 4}).set_requires_grad();
  sum(unit.forward(x, skip)).backward();
  CHECK(skip.grad().values() == std::vector<float>{1, 0, 1, 0, 1, 1});
  CHECK_ERROR("the skip is [1, 1, 2, 2], but the output is [1, 1, 2, 3]", unit.forward(x, x));
}

}  // namespace effnet::testing
