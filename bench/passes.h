// The kernel calls of one step of EfficientNet-B0, each with the work that it cannot avoid.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "effnet/kernels/backend.h"

namespace effnet::bench {

struct TimedPass {
  std::string kind, shape;
  double flops;  // of the convolutions alone: two for each multiply-add
  double bytes;  // of the activations that it reads and writes, each counted once
  std::function<void()> run;
};

// Owns the tensors, which hold random numbers. `backend` is on the host and computes in fp32.
class B0Passes {
 public:
  B0Passes(kernels::Backend& backend, int size) : backend_(backend), size_(size) {}
  ~B0Passes();
  B0Passes(const B0Passes&) = delete;
  B0Passes& operator=(const B0Passes&) = delete;

  // Both are in the order of a step.
  std::vector<TimedPass> training(int batch);
  std::vector<TimedPass> inference(int batch);

 private:
  kernels::Window stem(int batch) const;
  std::vector<kernels::BlockShape> blocks(int batch) const;

  float* tensor(int64_t count, float spread = 1);
  kernels::Weight weight(int64_t outputs, int64_t inputs);
  kernels::Norm norm(int channels);

  kernels::Backend& backend_;
  int size_;
  std::vector<void*> memory_;
};

}  // namespace effnet::bench
