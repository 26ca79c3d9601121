// The kernels on other cards than card 0, which the tests in tests/kernels/cuda use.
#include "effnet/apps/study/card/machine.h"
#include "effnet/kernels/cuda/backend.h"
#include "effnet/tensor/autograd.h"
#include "effnet/tensor/graph.h"
#include "effnet/tests/kernels/cuda/card.h"
#include "effnet/tests/simulator/simulator.h"
#include "effnet/tests/support/support.h"

namespace effnet::testing {
namespace {

TEST_CASE("a card or a driver that is too old leaves --device auto on the CPU, with a note") {
  struct Notes : Monitor {
    std::string text;
    void note(const std::string& sentence) override { text += sentence; }
  } notes;
  CHECK((card_or_cpu(simulator::add_card({.name = "V100", .capability = 70}), notes) == Device::cpu()));
  CHECK(contains(std::exchange(notes.text, ""), "Using the CPU: the simulated V100 (sm_70) is too old"));

  const int card = simulator::add_card(simulator::kH100), version = simulator::set_driver_version(11080);
  CHECK((card_or_cpu(card, notes) == Device::cpu()));
  CHECK(contains(std::exchange(notes.text, ""), "Update the driver"));
  simulator::set_driver_version(version);
  CHECK((card_or_cpu(card, notes) == Device::cuda(card)));
  CHECK(notes.text.empty());
}

TEST_CASE("the plain and folded cases pass where each multiprocessor gets several blocks") {
  const auto backend = open_cuda_backend(simulator::add_card({}));
  check_cases(*backend, plain_cases());
  check_cases(*backend, folded_cases());
}

TEST_CASE("the folded variants leave no kernel out") {
  const simulator::PlanOnly plan_only;
  const auto backend = open_cuda_backend(simulator::add_card({}));
  for (const auto& [kernel_case, count] : folded_variant_cases()) {
    for (int variant = 0; variant < count; ++variant) {
      cuda::force_variant(*backend, variant);
      Trial trial(*backend, *backend);
      kernel_case.run(trial);
    }
  }
  for (const std::string& name : simulator::kernels_never_run()) FAIL_CHECK(name);
}

TEST_CASE("B7's widest block runs in 99 KB of shared memory") {
  const auto backend = open_cuda_backend(simulator::add_card(simulator::kRtx4090));
  check_cases(*backend, {folded_block_case({640, window_of({1, 1, 2, 3840}), 160, 640, true, true})});
}

TEST_CASE("after the first steps, neither a replayed nor an eager step allocates or waits for the card") {
  const simulator::PlanOnly plan_only;
  const Device device = Device::cuda(simulator::add_card(simulator::kH100));
  Trainer trainer(device, {.network = {}, .batch = 32, .size = 224, .for_planning = true});
  StepGraphs graphs(device);
  const auto step = [&] { graphs.run({}, [&] { trainer.step(); }); };
  step(), step();
  const simulator::Counts before = simulator::counts();
  step(), trainer.step();
  CHECK(simulator::counts().allocations == before.allocations);
  CHECK(simulator::counts().host_waits == before.host_waits);
}

// Runs the backbone's layers for inference, each shape once, to spare packing the weights of its repeats.
void plan_inference(Module& model, Device device, int batch, int size) {
  const NoGrad no_grad;
  model.eval();
  Tensor x = (*model.find_all<Stem>()[0])(Tensor::empty({batch, size, size, 3}, device));
  CHECK(x.dtype() == DType::f16);
  BlockShape previous;
  for (MBConv* block : model.find_all<MBConv>()) {
    const BlockShape shape = block->shape_for(x.shape());
    if (std::exchange(previous, shape) == shape) continue;
    x = (*block)(x);
    CHECK(x.dtype() == DType::f16);
  }
  model.find_all<ConvHead>()[0]->pooled(x);
}

TEST_CASE("B0 to B7 plan at full size on every card, with no layer refused") {
  const simulator::PlanOnly plan_only;
  for (const simulator::CardModel& model : {simulator::kRtx4090, simulator::kA100, simulator::kH100}) {
    const Device device = Device::cuda(simulator::add_card(model));
    for (const Scaling& scaling : kEfficientNets) {
      INFO(std::string(model.name), ", ", scaling.size, " pixels");
      constexpr int kBatch = 8;
      Trainer trainer(device, {{scaling.width, scaling.depth}, kBatch, scaling.size, true});
      const size_t before = simulator::counts().cublas_calls;
      trainer.step();
      plan_inference(trainer.model(), device, kBatch, scaling.size);
      CHECK(simulator::counts().cublas_calls == before);  // an unfused layer would call it
    }
  }
}

}  // namespace
}  // namespace effnet::testing
