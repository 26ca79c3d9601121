// The limits on a launch, and how many of a kernel's blocks share a multiprocessor.
#include <algorithm>

#include "effnet/kernels/view.h"
#include "effnet/tests/simulator/runtime/machine.h"

namespace effnet::simulator {
namespace {

using kernels::ceil_div;
using kernels::round_up;

size_t shared_limit_of(const void* kernel) {
  const auto raised = machine().card().shared_limits.find(kernel);
  return raised != machine().card().shared_limits.end() ? raised->second : 48 << 10;
}

// A multiprocessor has four quarters of 16,384 registers, which go to warps in lots of 256.
int blocks_by_registers(int registers, int warps) { return 16384 / round_up(32 * registers, 256) * 4 / warps; }

// Empty if the card would accept the launch.
std::string objection_to(const Launch& launch, bool overlaps) {
  const dim3 grid = launch.grid, threads = launch.threads;
  const uint64_t thread_count = uint64_t{threads.x} * threads.y * threads.z;
  if (launch.block_count() == 0 || thread_count == 0) return "an empty launch";
  if (grid.x > 0x7fffffff || grid.y > 65535 || grid.z > 65535) return "too large a grid";
  if (thread_count > 1024 || threads.z > 64) return "too many threads in a block";
  const KernelResources resources = resources_of(launch.kernel, launch.architecture);
  if (launch.thread_count() > resources.most_threads) return "more threads than the launch bounds allow";
  if (blocks_by_registers(resources.registers, ceil_div(launch.thread_count(), 32)) == 0) return "too many registers";
  if (launch.shared_bytes > shared_limit_of(launch.kernel)) return "too much shared memory";
  if (overlaps && launch.architecture < 90) return "an overlapped launch of code from before sm_90";
  if (overlaps && machine().capture != 0 && machine().driver_version < 12030) {
    return "an overlapped launch in a graph, with a driver from before CUDA 12.3";
  }
  return {};
}

}  // namespace

// After the table of compute capabilities in the CUDA programming guide.
int resident_blocks(const CardModel& card, int registers, int threads, int shared_bytes) {
  const bool is_turing = card.capability == 75, is_large = card.capability % 10 == 0;
  const int most_blocks = is_large ? 32 : (card.capability == 89 ? 24 : 16);
  const int most_warps = is_large ? 64 : (is_turing ? 32 : 48);
  const int reserved = is_turing ? 0 : kSharedStart, warps = ceil_div(threads, 32);
  const int shared_each = round_up(std::max(shared_bytes + reserved, 1), is_turing ? 256 : 128);
  return std::min({most_blocks, most_warps / warps, blocks_by_registers(registers, warps),
                   ((card.shared_kilobytes << 10) + reserved) / shared_each});
}

int current_architecture() {
  const CardModel& card = machine().card().model;
  return card.compiled_for != 0 ? card.compiled_for : std::max(card.capability / 10 * 10, 75);
}

cudaError_t submit(const cudaLaunchConfig_t& config, const void* kernel,
                   std::function<void(const Launch&, Footprint&)> run) {
  const bool overlaps = config.numAttrs > 0 && config.attrs->id == cudaLaunchAttributeProgrammaticStreamSerialization &&
                        config.attrs->val.programmaticStreamSerializationAllowed != 0;
  const Launch launch{kernel, config.gridDim, config.blockDim, config.dynamicSmemBytes, current_architecture()};
  if (const std::string objection = objection_to(launch, overlaps); !objection.empty()) {
    return fail(objection + ", for " + name_of(kernel));
  }
  ++machine().counts.launches;
  machine().counts.overlapped_launches += overlaps ? 1 : 0;
  machine().card().launched_kernels.insert(kernel);
  return enqueue(config.stream,
                 {.kind = Work::Kind::kernel,
                  .run = [launch, run = std::move(run)](Footprint& footprint) { run(launch, footprint); },
                  .kernel = kernel,
                  .overlaps = overlaps});
}

std::vector<std::string> kernels_never_run() {
  std::vector<std::string> names;
  for (const void* kernel : machine().card().considered_kernels) {
    if (!machine().card().launched_kernels.contains(kernel)) names.push_back(name_of(kernel));
  }
  return names;
}

}  // namespace effnet::simulator

namespace simulator = effnet::simulator;
using effnet::simulator::fail;
using effnet::simulator::machine;

cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* attr, const void* func) {
  if (machine().card().model.has_only_plain_kernels && simulator::name_of(func).starts_with("fused::"))
    return cudaErrorNoKernelImageForDevice;
  attr->ptxVersion = simulator::current_architecture();
  return attr->ptxVersion <= machine().card().model.capability ? cudaSuccess : cudaErrorNoKernelImageForDevice;
}

cudaError_t cudaFuncSetAttribute(const void* func, cudaFuncAttribute /*attr*/, int value) {
  if (value > machine().card().model.shared_kilobytes << 10) return fail("the card has less shared memory");
  machine().card().shared_limits[func] = value;
  return cudaSuccess;
}

// NVIDIA does not say what this answers beyond a kernel's launch bounds, so no planner may ask.
cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, const void* func, int threads, size_t bytes) {
  const simulator::KernelResources resources = simulator::resources_of(func, simulator::current_architecture());
  if (threads > resources.most_threads) return fail("more threads than the launch bounds allow");
  *blocks =
      bytes > simulator::shared_limit_of(func)
          ? 0
          : simulator::resident_blocks(machine().card().model, resources.registers, threads, static_cast<int>(bytes));
  if (*blocks > 0) machine().card().considered_kernels.insert(func);
  return cudaSuccess;
}
