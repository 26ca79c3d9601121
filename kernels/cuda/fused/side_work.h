// Keeps the chain of dependent kernels short.
//
// A backward kernel leaves its weight gradient as one partial sum for each block. Nothing reads the total before the
// optimizer, so the parts are added on the side stream, by blocks that start when the main stream leaves room. Two
// scratch buffers take turns: the main stream fills one while the side stream reads the other.
#pragma once

#include <functional>
#include <vector>

#include "effnet/kernels/cuda/gpu.h"

namespace effnet::kernels::cuda::fused {

class SideWork {
 public:
  // Launches kernels that read only what was taken from scratch(), and add to gradients.
  using Job = std::function<void(Stream&)>;

  explicit SideWork(Gpu& gpu) : gpu_(gpu), turns_{Turn(gpu), Turn(gpu)} {}

  // For the next job that is postponed.
  Scratch& scratch() { return turns_[turn_].scratch; }
  // The job runs after all that the main stream has been given, and after all earlier jobs. So two may add to the same
  // gradient.
  void postpone(Job job);
  // Gives the waiting jobs to the side stream.
  void start();
  // Afterwards the main stream sees every gradient, and no event is left to wait for: a capture may begin or end.
  void finish();

 private:
  struct Turn {
    explicit Turn(Gpu& gpu) : scratch(gpu) {}

    Scratch scratch;
    Event done;
    bool is_busy = false;
  };

  Gpu& gpu_;
  Event fork_;
  Turn turns_[2];
  int turn_ = 0;
  std::vector<Job> waiting_;
};

}  // namespace effnet::kernels::cuda::fused
