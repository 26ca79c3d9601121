#include "effnet/kernels/cuda/fused/side_work.h"

#include <utility>

namespace effnet::kernels::cuda::fused {

void SideWork::postpone(Job job) {
  // A block has four jobs and calls start() once. This bounds the scratch memory of any other order of calls.
  constexpr size_t kMostWaiting = 8;
  waiting_.push_back(std::move(job));
  if (waiting_.size() >= kMostWaiting) start();
}

void SideWork::start() {
  if (waiting_.empty()) return;
  const std::vector<Job> jobs = std::exchange(waiting_, {});
  fork_.record(gpu_.stream);
  fork_.hold_back(gpu_.side);
  for (const Job& job : jobs) job(gpu_.side);
  turns_[turn_].done.record(gpu_.side);
  turns_[turn_].is_busy = true;

  turn_ = 1 - turn_;
  Turn& next = turns_[turn_];
  if (std::exchange(next.is_busy, false)) next.done.hold_back(gpu_.stream);
  next.scratch.reset();
}

void SideWork::finish() {
  // The state is cleared first, so that nothing of a failed capture outlives it.
  const std::vector<Job> jobs = std::exchange(waiting_, {});
  Turn& previous = turns_[1 - turn_];
  turn_ = 0;  // every step then asks the same of each buffer
  if (std::exchange(previous.is_busy, false)) previous.done.hold_back(gpu_.stream);
  for (const Job& job : jobs) job(gpu_.stream);
  scratch().reset();
}

}  // namespace effnet::kernels::cuda::fused
