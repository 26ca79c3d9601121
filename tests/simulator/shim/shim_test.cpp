// The shim must catch the mistakes that it claims to, or the kernels' passing on it would mean nothing.
#include <sanitizer/asan_interface.h>

#include <climits>

#include "effnet/kernels/backend.h"
#include "effnet/kernels/cuda/hardware.cuh"
#include "effnet/tests/simulator/rig.h"
#include "effnet/tests/support/support.h"

namespace effnet::kernels::cuda {
namespace {

void write_ones(float* data) {
  begin_dependent_work();
  data[threadIdx.x] = 1;
}

TEST_CASE("fresh memory is NaN, and its surroundings are poisoned") {
  Rig rig;
  const auto values = rig.run(+[](float* data) {
    begin_dependent_work();
    data[0] = shared_array<float>()[3];
    data[1] = __asan_address_is_poisoned(data + Rig::kFloats) + __asan_address_is_poisoned(data - 1) +
              __asan_address_is_poisoned(shared_array<char>() + 512);
  });
  CHECK(std::isnan(values[0]));
  CHECK(values[1] == 3);
  CHECK(std::isnan(values[2]));
}

TEST_CASE("launches beyond the card's limits are refused") {
  Rig rig(simulator::kRtx4090);
  CHECK_ERROR("too many threads", rig.run(write_ones, 1, 1025));
  CHECK_ERROR("too large a grid", rig.run(write_ones, dim3(1, 65536)));
  CHECK_ERROR("empty launch", rig.run(write_ones, 0));
  CHECK_ERROR("too much shared memory", rig.run(write_ones, 1, 32, (99 << 10) + 1));
  CHECK(rig.run(write_ones, 1, 32, 99 << 10)[31] == 1);
  const simulator::PlanOnly plan_only;
  CHECK_ERROR("too much shared memory", rig.gpu.launch(write_ones, 1, 32, 100 << 10, rig.data));
  CHECK_NOTHROW(rig.gpu.launch(write_ones, INT_MAX, 32, 0, nullptr));
}

TEST_CASE("a kernel's faults are reported") {
  Rig rig;
  CHECK_ERROR("begin_dependent_work", rig.run(+[](float* /*data*/) {}));
  CHECK_ERROR("misaligned", rig.run(+[](float* data) { store_if(true, data + 1, uint4{}); }));
  CHECK_ERROR("outside the allocated", rig.run(+[](float* data) { store_if(true, data + Rig::kFloats, uint4{}); }));
  CHECK_ERROR("outside the block's", rig.run(+[](float* /*data*/) { load_matrices(shared_memory() + 512); }));
  CHECK_ERROR("all 32 lanes", rig.run(
                                  +[](float* /*data*/) { transpose_8x8(0); }, 1, 31));
  CHECK_ERROR("same warp operation", rig.run(+[](float* /*data*/) { lane_id() < 9 ? sync_warp() : sync_block(); }));
  CHECK(rig.run(write_ones)[0] == 1);
}

TEST_CASE("an asynchronous copy arrives only at its wait") {
  Rig rig;
  rig.run(write_ones);
  const auto values = rig.run(
      +[](float* data) {
        begin_dependent_work();
        for (int group = 0; group < 2; ++group) {
          copy_async(shared_memory() + 16 * group, data, group == 0);
          commit_copies();
        }
        for (int pending = 2; pending >= 0; --pending) {
          wait_for_copies(pending);
          data[10 + pending] = shared_array<float>()[0];
          data[20 + pending] = shared_array<float>()[4];
        }
      },
      1, 1);
  CHECK(std::isnan(values[12]));
  CHECK(values[11] == 1);
  CHECK(std::isnan(values[21]));
  CHECK(values[20] == 0);
}

TEST_CASE("a missing barrier shows, whichever warp writes") {
  const auto values = Rig().run(
      +[](float* data) {
        begin_dependent_work();
        if (threadIdx.x == 0) shared_array<float>()[0] = 1;
        if (threadIdx.x == 32) data[blockIdx.x] = shared_array<float>()[0];
      },
      2, 64);
  CHECK(values[0] == 1);
  CHECK(std::isnan(values[1]));
}

TEST_CASE("launches overlap from sm_90 on, but in a graph only with a driver for CUDA 12.3") {
  const auto overlapped = [](const simulator::CardModel& model, int driver, bool in_graph) {
    const int before = simulator::set_driver_version(driver);
    Rig rig(model);
    const simulator::Counts start = simulator::counts();
    if (in_graph) rig.gpu.begin_capture();
    for (int i = 0; i < 2; ++i) rig.gpu.launch(write_ones, 1, 32, 0, rig.data);
    if (in_graph) cudaGraphDestroy(rig.gpu.end_capture());
    simulator::set_driver_version(before);
    return (simulator::counts() - start).overlapped_launches == 1;
  };
  CHECK(overlapped(simulator::kH100, 12030, true));
  CHECK(overlapped(simulator::kH100, 12020, false));
  CHECK(!overlapped(simulator::kH100, 12020, true));
  CHECK(!overlapped(simulator::kA100, 12030, false));
  CHECK(!overlapped({.capability = 90, .compiled_for = 80}, 12030, false));
}

// The tests that card 0 shares with a real one would skip themselves otherwise.
TEST_CASE("card 0 has all three families of kernels") {
  const auto backend = open_cuda_backend(0);
  CHECK(backend->fused() != nullptr);
  CHECK(backend->folded() != nullptr);
}

TEST_CASE("the side stream must be joined") {
  Rig rig;
  Event fork, join;
  rig.gpu.side.launch(write_ones, 1, 32, 0, rig.data);
  CHECK(std::isnan(rig.read()[0]));
  join.record(rig.gpu.side);
  join.hold_back(rig.gpu.stream);
  CHECK(rig.read()[0] == 1);

  rig.gpu.begin_capture();
  fork.record(rig.gpu.stream);
  fork.hold_back(rig.gpu.side);
  rig.gpu.side.launch(write_ones, 1, 32, 0, rig.data);
  CHECK_ERROR("not joined", rig.gpu.end_capture());
  CHECK_ERROR("crosses", fork.hold_back(rig.gpu.side));

  rig.gpu.begin_capture();
  CHECK_ERROR("outside the capture", rig.gpu.side.launch(write_ones, 1, 32, 0, rig.data));
  CHECK_ERROR("crosses", join.hold_back(rig.gpu.stream));
  CHECK_ERROR("during a capture", rig.read());
  CHECK_ERROR("capture a graph", rig.gpu.end_capture());
}

TEST_CASE("Divisor divides exactly") {
  for (const int divisor : {1, 2, 3, 7, 49, 224, 12544, 65537, (1 << 30) + 1, INT_MAX}) {
    const int top = INT_MAX / divisor * divisor;
    for (const int dividend : {0, 1, divisor - 1, divisor, top - 1, top, INT_MAX}) {
      CHECK(dividend / Divisor(divisor) == dividend / divisor);
      CHECK(dividend % Divisor(divisor) == dividend % divisor);
    }
  }
}

}  // namespace
}  // namespace effnet::kernels::cuda
