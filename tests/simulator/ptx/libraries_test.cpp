// The code that calls cuDNN and NCCL, against their stand-ins.
#include "effnet/kernels/exchange.h"
#include "effnet/layers/modules/convolution.h"
#include "effnet/tensor/graph.h"
#include "effnet/tensor/tensor.h"
#include "effnet/tests/simulator/simulator.h"
#include "effnet/tests/support/support.h"

namespace effnet::testing {
namespace {

#ifdef EFFNET_CUDNN
TEST_CASE("cuDNN does each pass of a full convolution on every card, and cuBLAS those that it refuses") {
  for (const simulator::CardModel& model : {simulator::kT4, simulator::kA100, simulator::kH100}) {
    const Device card = Device::cuda(simulator::add_card(model));
    const kernels::FusedKernels* fused = card.backend().fused();
    for (const DType type : {DType::f32, fused != nullptr ? fused->activation_type() : DType::f32}) {
      const auto calls = [&](int kernel, Padding padding) {
        const Tensor x = Tensor::zeros({1, 6, 6, 8}, card, type).set_requires_grad();
        const Tensor weight = Tensor::zeros({8, kernel, kernel, 8}, card).set_requires_grad();
        const simulator::Counts before = simulator::counts();
        const Tensor y = conv2d(x, weight, kernel == 1 ? 1 : 2, padding, kernels::Arithmetic::fast);
        y.backward(y.detach());
        card.synchronize();
        const simulator::Counts made = simulator::counts() - before;
        return std::vector{made.cudnn_calls, made.cublas_calls};
      };
      const std::vector<size_t> by_cudnn{3, 0}, by_cublas{0, 3};
      INFO(std::string(model.name), " in ", to_string(type));
      CHECK(calls(1, Padding::none) == by_cublas);
      calls(3, Padding::none);  // starting cuDNN counts as a call
      CHECK(calls(3, Padding::symmetric) == by_cudnn);
      CHECK(calls(3, Padding::same) == (model.capability >= 80 ? by_cudnn : by_cublas));
    }
  }
}
#endif

#ifdef EFFNET_NCCL
TEST_CASE("a link that breaks or hangs is an error, with or without a graph") {
  using enum simulator::Defect::Kind;
  for (const auto defect : {link_breaks, link_hangs}) {
    for (const bool in_graph : {false, true}) {
      const int ordinal = simulator::add_card({});
      const Device card = Device::cuda(ordinal);
      Tensor values = Tensor::full({16}, 1, card);
      const auto exchange =
          kernels::open_nccl_exchange(card.backend(), {0, 2, std::identity(), /*patience_seconds=*/1});
      StepGraphs graphs(card);
      const auto sum = [&] {
        graphs.run({}, [&] {
          exchange->begin_sum(values.mutable_data(), values.size());
          exchange->join();
        });
        return values.values()[0];
      };
      if (in_graph) CHECK(sum() == 2);
      simulator::set_defect(ordinal, {defect});
      CHECK_ERROR(
          defect == link_breaks ? "NCCL could not sum: remote process exited" : "NCCL could not sum: no answer in 1",
          sum());
    }
  }
}
#endif

}  // namespace
}  // namespace effnet::testing
