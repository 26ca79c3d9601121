// Times each call of a back end, and counts the work that the call cannot avoid. No kernel knows of it: the device gets
// a back end that sets a mark before and after each call, and passes the call on.
//
//   Profiler profiler(device);
//   network(images);
//   for (const TimedCall& call : profiler.take()) ...
#pragma once

#include <memory>
#include <vector>

#include "effnet/kernels/backend.h"
#include "effnet/tensor/device.h"
#include "effnet/tensor/trace.h"

namespace effnet::bench {

// Operations are two for each multiply-add of a convolution or a matrix product; SiLU and batch norm count as none.
struct Work {
  double bytes = 0;         // each input read once and each output written once, without a convolution's weights
  double matrix_flops = 0;  // what tensor cores can do
  double other_flops = 0;   // and what they cannot: depthwise convolutions, and the stem's fp32

  double flops() const { return matrix_flops + other_flops; }
  Work& operator+=(const Work& more) {
    return *this = {bytes + more.bytes, matrix_flops + more.matrix_flops, other_flops + more.other_flops};
  }
  Work operator*(double times) const { return {times * bytes, times * matrix_flops, times * other_flops}; }
};

struct TimedCall {
  const char* pass;  // the kernel's name: "depthwise_forward"
  Section::Layer layer;
  Work work;
  double seconds = 0;
};

// Layers that fold their weights, and graphs that are captured, while it lives must end before it does. Those from
// before it are not seen.
class Profiler {
 public:
  explicit Profiler(Device device);
  ~Profiler();
  Profiler(const Profiler&) = delete;
  Profiler& operator=(const Profiler&) = delete;

  // Waits for the device, and gives the calls since the last time, in their order. A graph holds one set of times, so
  // call this after each replay.
  std::vector<TimedCall> take();

 private:
  Device device_;
  std::unique_ptr<kernels::Backend> own_backend_;  // the device's
};

}  // namespace effnet::bench
