#include <map>

#include "effnet/kernels/cuda/hardware.cuh"
#include "effnet/tests/simulator/ptx/planted.h"

namespace effnet::planted {

using namespace kernels::cuda;

__global__ void ones(float* data) {
  begin_dependent_work();
  data[blockIdx.x * blockDim.x + threadIdx.x] = 1;
}

__global__ void doubles(float* data) {
  begin_dependent_work();
  data[threadIdx.x] *= 2;
}

__global__ void passes_in_warp(float* data) {
  begin_dependent_work();
  shared_array<float>()[threadIdx.x] = threadIdx.x;
  sync_warp();
  data[threadIdx.x] = shared_array<float>()[threadIdx.x ^ 1];
}

__global__ void lacks_warp_sync(float* data) {
  begin_dependent_work();
  shared_array<float>()[threadIdx.x] = threadIdx.x;
  data[threadIdx.x] = shared_array<float>()[threadIdx.x ^ 1];
}

__global__ void passes_in_block(float* data) {
  begin_dependent_work();
  shared_array<float>()[threadIdx.x] = threadIdx.x;
  sync_block();
  data[threadIdx.x] = shared_array<float>()[threadIdx.x ^ 32];
}

__global__ void lacks_barrier(float* data) {
  begin_dependent_work();
  shared_array<float>()[threadIdx.x] = threadIdx.x;
  sync_warp();
  data[threadIdx.x] = shared_array<float>()[threadIdx.x ^ 32];
}

__global__ void overwrites_too_soon(float* data) {
  begin_dependent_work();
  if (threadIdx.x == 0) data[0] = shared_array<float>()[0];
  if (threadIdx.x == 32) shared_array<float>()[0] = 1;
}

__global__ void reads_other_block(float* data) {
  begin_dependent_work();
  if (threadIdx.x == 0) data[blockIdx.x] = data[1 - blockIdx.x];
}

__global__ void leaves_global(float* data) {
  begin_dependent_work();
  data[256 + threadIdx.x] = 1;
}

__global__ void leaves_shared(float* data) {
  begin_dependent_work();
  data[threadIdx.x] = shared_array<float>()[100 + threadIdx.x];
}

__global__ void is_misaligned(float* data) {
  begin_dependent_work();
  store_if(true, data + 1, uint4{});
}

__global__ void parts_at_barrier(float* data) {
  begin_dependent_work();
  if (threadIdx.x < 9) {
    data[threadIdx.x] = shuffle_xor(data[0], 1);
  } else {
    sync_block();
  }
}

__global__ void uses_copy_too_soon(float* data) {
  begin_dependent_work();
  copy_async(shared_memory() + 16 * threadIdx.x, data, true);
  commit_copies();
  data[64 + threadIdx.x] = shared_array<float>()[4 * threadIdx.x];
  wait_for_copies<0>();
}

__global__ void has_unknown_opcode(float* data) {
  begin_dependent_work();
  asm volatile("pmevent 1;");
  data[0] = 1;
}

__global__ void spills_in_loop(float* data) {
  begin_dependent_work();
  float kept[64] = {};
  for (int i = 0; i < static_cast<int>(data[0]); ++i) kept[static_cast<int>(data[i]) % 64] += 1;
  data[threadIdx.x] = kept[threadIdx.x];
}

__global__ void __launch_bounds__(64) takes_64_threads(float* data) {
  begin_dependent_work();
  data[threadIdx.x] = 1;
}

__global__ void never_waits(float* data) { data[threadIdx.x] = 1; }

__global__ void reads_early(float* data) {
  const float early = data[threadIdx.x];
  begin_dependent_work();
  data[64 + threadIdx.x] = early;
}

__global__ void writes_early(float* data) {
  data[threadIdx.x] = 2;
  begin_dependent_work();
}

Kernel kernel(const std::string& name) {
#define EFFNET_NAMED(function) std::make_pair(#function, &(function))
  const std::map<std::string, Kernel> all{EFFNET_NAMED(ones),
                                          EFFNET_NAMED(doubles),
                                          EFFNET_NAMED(passes_in_warp),
                                          EFFNET_NAMED(lacks_warp_sync),
                                          EFFNET_NAMED(passes_in_block),
                                          EFFNET_NAMED(lacks_barrier),
                                          EFFNET_NAMED(overwrites_too_soon),
                                          EFFNET_NAMED(reads_other_block),
                                          EFFNET_NAMED(leaves_global),
                                          EFFNET_NAMED(leaves_shared),
                                          EFFNET_NAMED(is_misaligned),
                                          EFFNET_NAMED(parts_at_barrier),
                                          EFFNET_NAMED(uses_copy_too_soon),
                                          EFFNET_NAMED(has_unknown_opcode),
                                          EFFNET_NAMED(spills_in_loop),
                                          EFFNET_NAMED(takes_64_threads),
                                          EFFNET_NAMED(never_waits),
                                          EFFNET_NAMED(reads_early),
                                          EFFNET_NAMED(writes_early)};
#undef EFFNET_NAMED
  return all.at(name);
}

}  // namespace effnet::planted
