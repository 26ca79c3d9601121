// A card of its own and a small array, on which a test runs kernels of its own.
#pragma once

#include <vector>

#include "effnet/kernels/cuda/gpu.h"
#include "effnet/tests/simulator/simulator.h"

namespace effnet::kernels::cuda {

struct Rig {
  static constexpr int kFloats = 256;
  Gpu gpu;
  DeviceMemory memory{gpu, kFloats * sizeof(float)};
  float* data = memory.as<float>();

  explicit Rig(const simulator::CardModel& model = {}) : gpu(simulator::add_card(model)) {}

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

}  // namespace effnet::kernels::cuda
