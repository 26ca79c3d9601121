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
    CHECK(device.backend().folded()->accepts_block(shape));
    x = (*block)(x);
    CHECK(x.dtype() == DType::f16);
  }
  model.find_all<ConvHead>()[0]->pooled(x);
}

TEST_CASE("B0 to B7 and Lite plan at full size with no layer refused, and on a T4 up to B4") {
  const simulator::PlanOnly plan_only;
  for (const simulator::CardModel& model : {simulator::kT4, simulator::kRtx4090, simulator::kA100, simulator::kH100}) {
    const Device device = Device::cuda(simulator::add_card(model));
    const auto plan = [&](const Scaling& scaling, const Family& family) {
      INFO(std::string(model.name), ", ", scaling.size, " pixels");
      constexpr int kBatch = 8;
      Trainer trainer(device,
                      {{.width = scaling.width, .depth = scaling.depth, .family = family}, kBatch, scaling.size, true});
      const size_t before = simulator::counts().cublas_calls;
      trainer.step();
      plan_inference(trainer.model(), device, kBatch, scaling.size);
      CHECK(simulator::counts().cublas_calls == before);  // an unfused layer would call it
    };
    for (const Scaling& scaling : std::span(kEfficientNets).first(model.capability == 75 ? 5 : 8))
      plan(scaling, efficientnet_family());
    for (const Scaling& scaling : {kEfficientNets[0], kEfficientNets[4]}) plan(scaling, lite_family());
  }
}

TEST_CASE("the MBConv blocks of V2 are accepted, and on a T4 those of V2-S") {
  const simulator::PlanOnly plan_only;
  for (const simulator::CardModel& model : {simulator::kT4, simulator::kRtx4090, simulator::kH100}) {
    const auto backend = open_cuda_backend(simulator::add_card(model));
    const Family family = model.capability == 75 ? v2_small_family() : v2_large_family();
    int in = family.stem_channels, size = 192;
    for (const Family::Stage& stage : family.stages) {
      for (const int stride : {stage.stride, 1}) {
        const BlockShape block{in, window_of({8, size, size, stage.expansion * in, 3, stride}), in / 4, stage.channels};
        INFO(std::string(model.name), ", ", describe(block.depthwise));
        CHECK((stage.fused || (backend->fused()->accepts_block(block) && backend->folded()->accepts_block(block))));
        in = stage.channels;
        size /= stride;
      }
    }
  }
}

}  // namespace
}  // namespace effnet::testing
