// What only a simulated card can show of the CUDA back end: other cards and drivers, and when the host waits.
#include "effnet/kernels/backend.h"

#include <vector>

#include "effnet/kernels/platform/error.h"
#include "effnet/tests/simulator/simulator.h"
#include "effnet/tests/support/support.h"

namespace effnet::kernels {
namespace {

std::unique_ptr<Backend> open_model(const simulator::CardModel& model) {
  return open_cuda_backend(simulator::add_card(model));
}

TEST_CASE("a card that cannot be used gets a message that says why") {
  CHECK_ERROR("(sm_70) is too old", open_model({.capability = 70}));
  CHECK_ERROR("-DCMAKE_CUDA_ARCHITECTURES=75", open_model({.capability = 75, .compiled_for = 80}));
  CHECK_ERROR("cannot load cublas", open_model({.defect = {simulator::Defect::Kind::no_cublas}}));
  CHECK_ERROR("there is no card 9999", open_cuda_backend(9999));
  const int version = simulator::set_driver_version(0);
  CHECK_ERROR("there is no NVIDIA driver", open_cuda_backend(0));
  simulator::set_driver_version(11080);
  CHECK_ERROR("supports CUDA 11.8, but this build needs CUDA 1", open_cuda_backend(0));
  simulator::set_driver_version(version);
}

TEST_CASE("code for sm_75 trains in fp16, on any card") {
  for (const simulator::CardModel& model : {simulator::kT4, simulator::kTuringCodeOnH100}) {
    const auto backend = open_model(model);
    CHECK(backend->fused()->activation_type() == DType::f16);
    CHECK(testing::contains(backend->description(), "sm_75"));
  }
  CHECK(open_model(simulator::kA100)->fused()->activation_type() == DType::bf16);
}

TEST_CASE("a build for other cards runs its plain kernels on a T4, and says how to get the others") {
  simulator::CardModel model = simulator::kT4;
  model.has_only_plain_kernels = true;
  const auto backend = open_model(model);
  CHECK(backend->fused() == nullptr);
  CHECK(backend->folded() == nullptr);
  CHECK(testing::contains(backend->description(), "ARCHITECTURES=75"));
}

TEST_CASE("a card of a later generation than the build's says how to build for it") {
  CHECK(testing::contains(open_model({.capability = 90, .compiled_for = 80})->description(), "ARCHITECTURES=90"));
  CHECK(open_model({.capability = 86, .compiled_for = 80})->description().ends_with("(sm_86, with code for sm_80)"));
}

TEST_CASE("a full card throws OutOfMemory and stays usable") {
  const auto backend = open_model({.memory_bytes = 1 << 20});
  CHECK_THROWS_AS(backend->allocate(2 << 20), OutOfMemory);
  void* memory = backend->allocate(1 << 19);
  CHECK(backend->available_bytes() == 1 << 19);
  backend->release(memory);
  CHECK(backend->available_bytes() == 1 << 20);
}

TEST_CASE("uploads wait for the card only when a whole ring is ahead of it") {
  const auto backend = open_cuda_backend(0);
  std::vector<char> bytes(5 << 20), ends(30);
  auto* buffer = static_cast<char*>(backend->allocate(bytes.size()));
  auto* log = static_cast<char*>(backend->allocate(ends.size()));
  const size_t waits = simulator::counts().host_waits;
  for (size_t i = 0; i < ends.size(); ++i) {
    bytes.back() = static_cast<char>(i);
    backend->upload(buffer, bytes.data(), bytes.size());
    backend->copy(log + i, buffer + bytes.size() - 1, 1);
    CHECK((simulator::counts().host_waits > waits) == ((i + 1) * bytes.size() > size_t{128} << 20));
  }
  backend->download(ends.data(), log, ends.size());
  for (size_t i = 0; i < ends.size(); ++i) CHECK(ends[i] == static_cast<char>(i));
  backend->release(buffer);
  backend->release(log);
}

}  // namespace
}  // namespace effnet::kernels
