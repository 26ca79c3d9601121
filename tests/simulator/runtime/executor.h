// What the runtime needs of whoever runs the kernels: the interpreter or the host shim. A program links one of them.
#pragma once

#include <cuda_runtime.h>

#include <functional>
#include <string>

#include "effnet/tests/simulator/runtime/footprint.h"
#include "effnet/tests/simulator/simulator.h"

namespace effnet::simulator {

struct Launch {
  const void* kernel;  // its address on the host
  dim3 grid, threads;
  size_t shared_bytes;
  int architecture;

  int thread_count() const { return static_cast<int>(threads.x * threads.y * threads.z); }
  uint64_t block_count() const { return uint64_t{grid.x} * grid.y * grid.z; }
};

// The coordinates of the box's thread or block of this number.
inline dim3 place_in(dim3 box, uint64_t number) {
  return {static_cast<unsigned>(number % box.x), static_cast<unsigned>(number / box.x % box.y),
          static_cast<unsigned>(number / box.x / box.y)};
}

// Like a card, the simulator keeps the first kilobyte of shared memory from the kernel.
constexpr uint32_t kSharedStart = 1024;

// Checks the launch against the card's limits, and queues `run`, which may throw a Fault.
cudaError_t submit(const cudaLaunchConfig_t& config, const void* kernel,
                   std::function<void(const Launch&, Footprint&)> run);

// How many blocks of a kernel share a multiprocessor.
int resident_blocks(const CardModel& card, int registers, int threads, int shared_bytes);

// The architecture of the code that the current card runs.
int current_architecture();

// ---- The executor defines these.

struct KernelResources {
  int registers;     // of a thread
  int most_threads;  // of a block, by __launch_bounds__
};

CardModel first_card();
std::string name_of(const void* kernel);
KernelResources resources_of(const void* kernel, int architecture);
// These bytes of global memory will never belong to an allocation again.
void forbid(const void* address, size_t bytes);

}  // namespace effnet::simulator
