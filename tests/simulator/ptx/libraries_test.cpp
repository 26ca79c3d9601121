// The code that calls cuDNN and NCCL, against their stand-ins.
#include "effnet/apps/study/card/card_check.h"
#include "effnet/apps/study/recipe/settings.h"
#include "effnet/kernels/exchange.h"
#include "effnet/tensor/graph.h"
#include "effnet/tensor/tensor.h"
#include "effnet/tests/simulator/simulator.h"
#include "effnet/tests/support/support.h"

namespace effnet::testing {
namespace {

#ifdef EFFNET_CUDNN
TEST_CASE("ResNet and Inception train and infer through cuDNN") {
  const Device card = Device::cuda(simulator::add_card(simulator::kA100));
  for (const auto& [backbone, size] : {std::pair("resnet18", 40), std::pair("inception_v3", 75)}) {
    const Architecture network{.backbone = backbone, .size = size, .classes = 2};
    const bool trains = size == 40;
    card.set_mode({.graphs = trains, .overlaps = false});
    const size_t before = simulator::counts().cudnn_calls;
    CHECK(check_card(card, CardJob::inference(CardJob::Kind::logits, network, size, 1)).problem() == "");
    if (trains) CHECK(check_card(card, CardJob::training(network, size, 2, step_settings({}))).problem() == "");
    CHECK(simulator::counts().cudnn_calls > before + 10);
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
