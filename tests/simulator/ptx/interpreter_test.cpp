// The interpreter must find the mistakes that it claims to, or the kernels' passing on it would mean nothing.
#include <cuda_occupancy.h>

#include <nlohmann/json.hpp>

#include "effnet/tensor/random.h"
#include "effnet/tests/simulator/ptx/interpreter/catalogue.h"
#include "effnet/tests/simulator/ptx/interpreter/inspector.h"
#include "effnet/tests/simulator/ptx/planted.h"
#include "effnet/tests/simulator/rig.h"
#include "effnet/tests/support/support.h"

namespace effnet::kernels::cuda {
namespace {

using planted::kernel;

TEST_CASE("races within a launch are found") {
  Rig rig;
  CHECK(rig.run(kernel("passes_in_warp"))[4] == 5);
  CHECK(rig.run(kernel("passes_in_block"), 1, 64)[4] == 36);
  CHECK_ERROR("a race between lanes on shared memory", rig.run(kernel("lacks_warp_sync")));
  CHECK_ERROR("a race between warps on shared memory", rig.run(kernel("lacks_barrier"), 1, 64));
  CHECK_ERROR("a race between warps on shared memory", rig.run(kernel("overwrites_too_soon"), 1, 64));
  CHECK_ERROR("a race between blocks on global memory", rig.run(kernel("doubles"), 2));
  CHECK_ERROR("a race between blocks on global memory", rig.run(kernel("reads_other_block"), 2));
  CHECK_ERROR("before its cp.async has been waited for", rig.run(kernel("uses_copy_too_soon")));
  CHECK(rig.run(kernel("ones"), 2)[63] == 1);
}

TEST_CASE("a race with the previous kernel is found where launches overlap") {
  const auto after_ones = [](const simulator::CardModel& model, const char* name) {
    Rig rig(model);
    rig.gpu.launch(kernel("ones"), 1, 32, 0, rig.data);
    return rig.run(kernel(name));
  };
  CHECK(after_ones(simulator::kH100, "doubles")[0] == 2);
  CHECK(after_ones(simulator::kA100, "reads_early")[64] == 1);
  CHECK_ERROR("a race between overlapping launches: planted::ones and planted::reads_early",
              after_ones(simulator::kH100, "reads_early"));
  CHECK_ERROR("a race between overlapping launches", after_ones(simulator::kH100, "writes_early"));
  CHECK_ERROR("begin_dependent_work() is missing", after_ones(simulator::kH100, "never_waits"));
}

TEST_CASE("a race between streams is found, also in a graph") {
  for (const bool in_graph : {false, true}) {
    const auto on_both_streams = [&](bool waits) {
      Rig rig;
      Event fork, written, join;
      if (in_graph) rig.gpu.begin_capture();
      fork.record(rig.gpu.stream);
      fork.hold_back(rig.gpu.side);
      rig.gpu.launch(kernel("ones"), 1, 32, 0, rig.data);
      written.record(rig.gpu.stream);
      if (waits) written.hold_back(rig.gpu.side);
      rig.gpu.side.launch(kernel("doubles"), 1, 32, 0, rig.data);
      join.record(rig.gpu.side);
      join.hold_back(rig.gpu.stream);
      if (in_graph) {
        cudaGraph_t graph = rig.gpu.end_capture();
        cudaGraphExec_t executable = nullptr;
        cudaGraphInstantiateWithFlags(&executable, graph, 0);
        cudaGraphLaunch(executable, rig.gpu.stream.for_other_work());
        cudaGraphExecDestroy(executable);
        cudaGraphDestroy(graph);
      }
      return rig.read()[0];
    };
    CHECK(on_both_streams(true) == 2);
    CHECK_ERROR("a race between streams", on_both_streams(false));
  }
}

TEST_CASE("a kernel's other faults are reported with its name and the instruction") {
  Rig rig;
  CHECK_ERROR("outside the allocated global memory, at `st.global", rig.run(kernel("leaves_global")));
  CHECK_ERROR("in warp 0, in planted::leaves_global", rig.run(kernel("leaves_global")));
  CHECK_ERROR("outside the block's shared memory", rig.run(kernel("leaves_shared")));
  CHECK_ERROR("misaligned", rig.run(kernel("is_misaligned")));
  CHECK_ERROR("did not all reach the same", rig.run(kernel("parts_at_barrier")));
  CHECK_ERROR("does not know the opcode pmevent", rig.run(kernel("has_unknown_opcode")));
  CHECK_ERROR("launch bounds", rig.run(kernel("takes_64_threads"), 1, 65));
  CHECK(rig.run(kernel("takes_64_threads"), 1, 64)[63] == 1);
}

TEST_CASE("bytes, instructions and launches are counted") {
  const auto cost = [] {
    return nlohmann::json::parse(simulator::work_as_json())["kernels"].value("planted::doubles",
                                                                             nlohmann::json::object());
  };
  Rig rig;
  const nlohmann::json before = cost();
  const auto gain = [&](const char* key) { return cost().value(key, 0) - before.value(key, 0); };
  rig.run(kernel("doubles"), 1, 64);
  CHECK(gain("launches") == 1);
  CHECK(gain("bytes") == 2 * 64 * sizeof(float));
  // It has no branch, and its two warps each run all of it.
  const auto program = simulator::ptx::decode(simulator::ptx::catalogue(90).at("planted::doubles").text);
  CHECK(gain("instructions") == 2 * std::ssize(program.statements));
}

TEST_CASE("an inspector counts sectors and bank conflicts") {
  using namespace simulator::ptx;
  // A warp whose lanes each take `bytes`, `stride` bytes apart.
  const auto cost = [](MemoryKind memory, unsigned bytes, int stride, LaneMask lanes = kAllLanes) {
    const Program program{.lines = {{}}};
    Request request{.memory = memory, .lanes = lanes, .bytes = bytes};
    for (int lane = 0; lane < 32; ++lane) request.addresses[lane] = 1024 + lane * stride;
    Inspector inspector;
    inspector.start_block(program, 0);
    inspector.watch(request, [](int /*lane*/) {});
    return inspector.costs.begin()->second;
  };
  CHECK(cost(MemoryKind::global, 4, 4).bytes_moved == 128);
  CHECK(cost(MemoryKind::global, 4, 8).bytes_moved == 256);
  CHECK(cost(MemoryKind::global, 2, 100).bytes_moved == 1024);
  CHECK(cost(MemoryKind::global, 2, 100).bytes_used == 64);
  CHECK(cost(MemoryKind::global, 4, 0).bytes_used == 4);
  CHECK(cost(MemoryKind::shared, 4, 4).bank_conflicts == 0);
  CHECK(cost(MemoryKind::shared, 2, 2).bank_conflicts == 0);
  CHECK(cost(MemoryKind::shared, 4, 0).bank_conflicts == 0);  // one word goes to all lanes at once
  CHECK(cost(MemoryKind::shared, 4, 8).bank_conflicts == 1);
  CHECK(cost(MemoryKind::shared, 4, 128).bank_conflicts == 31);  // a column of float[32][32]
  CHECK(cost(MemoryKind::shared, 4, 132).bank_conflicts == 0);   // and of float[32][33]
  CHECK(cost(MemoryKind::shared, 4, 128, 0x7).bank_conflicts == 2);
  CHECK(cost(MemoryKind::shared, 16, 16).bank_conflicts == 0);
  CHECK(cost(MemoryKind::shared, 16, 128).bank_conflicts == 4 * 7);
}

TEST_CASE("the interpreter knows every instruction of every kernel") {
  for (const int architecture : {75, 80, 90}) {
    CHECK(simulator::ptx::catalogue(architecture).size() > 20);
    for (const auto& entry : simulator::ptx::catalogue(architecture)) {
      INFO(entry.first, " for sm_", architecture);
      if (entry.first.starts_with("planted::")) continue;
      const auto program = simulator::ptx::decode(entry.second.text, entry.second.declarations);
      CHECK(program.local_bytes + program.static_shared_bytes == 0);
    }
  }
}

TEST_CASE("occupancy is that of the toolkit's calculator") {
  for (const simulator::CardModel& card : {simulator::kT4, simulator::kA100, simulator::kRtx4090, simulator::kH100}) {
    cudaOccDeviceProp device;
    device.computeMajor = card.capability / 10;
    device.computeMinor = card.capability % 10;
    device.maxThreadsPerBlock = 1024;
    device.maxThreadsPerMultiprocessor = card.capability == 75 ? 1024 : (card.capability == 89 ? 1536 : 2048);
    device.regsPerBlock = device.regsPerMultiprocessor = 65536;
    device.warpSize = 32;
    device.numSms = card.multiprocessors;
    device.sharedMemPerBlock = 48 << 10;
    device.sharedMemPerBlockOptin = card.shared_kilobytes << 10;
    device.reservedSharedMemPerBlock = card.capability == 75 ? 0 : 1024;
    device.sharedMemPerMultiprocessor = device.sharedMemPerBlockOptin + device.reservedSharedMemPerBlock;
    const cudaOccDeviceState state;
    Random random(1);
    for (int i = 0; i < 2000; ++i) {
      const int threads = 1 + static_cast<int>(random.below(1024));
      const auto shared_bytes = static_cast<int>(std::pow(card.shared_kilobytes << 10, random.uniform()));
      cudaOccFuncAttributes function;
      function.maxThreadsPerBlock = 1024;
      function.numRegs = 8 + static_cast<int>(random.below(248));
      function.shmemLimitConfig = FUNC_SHMEM_LIMIT_OPTIN;
      function.maxDynamicSharedSizeBytes = device.sharedMemPerBlockOptin;
      cudaOccResult expected{};
      REQUIRE(cudaOccMaxActiveBlocksPerMultiprocessor(&expected, &device, &function, &state, threads, shared_bytes) ==
              CUDA_OCC_SUCCESS);
      INFO(std::string(card.name), ": ", threads, " threads, ", function.numRegs, " registers, ", shared_bytes,
           " bytes");
      REQUIRE(simulator::resident_blocks(card, function.numRegs, threads, shared_bytes) ==
              expected.activeBlocksPerMultiprocessor);
    }
  }
}

}  // namespace
}  // namespace effnet::kernels::cuda
