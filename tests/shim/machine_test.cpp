// The shim must catch the mistakes that it claims to, or the kernels' passing on it would mean nothing.
#include <sanitizer/asan_interface.h>

#include <climits>

#include "effnet/kernels/cuda/gpu.h"
#include "effnet/kernels/cuda/hardware.cuh"
#include "effnet/tests/shim/shim.h"
#include "effnet/tests/support/support.h"

namespace effnet::kernels::cuda {
namespace {

struct Rig {
  static constexpr int kFloats = 256;
  Gpu gpu;
  DeviceMemory memory{gpu, kFloats * sizeof(float)};
  float* data = memory.as<float>();

  explicit Rig(const shim::CardModel& model = {}) : gpu(shim::add_card(model)) {}

  std::vector<float> read() {
    std::vector<float> values(kFloats);
    cudaStream_t stream = gpu.stream.for_other_work();
    check(cudaMemcpyAsync(values.data(), data, memory.bytes(), cudaMemcpyDeviceToHost, stream), "download");
    check(cudaStreamSynchronize(stream), "finish");
    return values;
  }
  std::vector<float> run(void (*kernel)(float*), dim3 grid = 1, int threads = 32, int shared_bytes = 512) {
    gpu.launch(kernel, grid, threads, shared_bytes, data);
    return read();
  }
};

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
  Rig rig(shim::kRtx3090);
  CHECK_ERROR("too many threads", rig.run(write_ones, 1, 1025));
  CHECK_ERROR("too large a grid", rig.run(write_ones, dim3(1, 65536)));
  CHECK_ERROR("empty launch", rig.run(write_ones, 0));
  CHECK_ERROR("too much shared memory", rig.run(write_ones, 1, 32, (99 << 10) + 1));
  CHECK(rig.run(write_ones, 1, 32, 99 << 10)[31] == 1);
  const shim::PlanOnly plan_only;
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
  CHECK_ERROR("needs sm_80", Rig(shim::kT4).run(+[](float* data) { copy_async(shared_memory(), data, true); }));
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

TEST_CASE("a read before begin_dependent_work() is stale where launches overlap") {
  const auto read_early = [](const shim::CardModel& model) {
    Rig rig(model);
    rig.gpu.launch(write_ones, 1, 32, 0, rig.data);
    return rig.run(+[](float* data) {
      const float early = data[0];
      begin_dependent_work();
      data[40] = early;
    })[40];
  };
  CHECK(std::isnan(read_early(shim::kH100)));
  CHECK(read_early(shim::kA100) == 1);
  CHECK(read_early({.capability = 90, .compiled_for = 80}) == 1);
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
