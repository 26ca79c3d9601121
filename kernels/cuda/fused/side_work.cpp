#include "effnet/kernels/cuda/fused/side_work.h"

#include <utility>

namespace effnet::kernels::cuda::fused {

void SideWork::Waiting::launch(Stream& stream) const {
  reduce_parts(stream, reductions);
  for (const Job& job : jobs) job(stream);
}

Scratch& SideWork::closing_scratch() {
  join_other_turn();
  return closing_.reset();
}

void SideWork::postpone(Job job) {
  waiting_.jobs.push_back(std::move(job));
  start_if_many();
}

void SideWork::postpone_reduction(const Reduction& reduction) {
  waiting_.reductions.push_back(reduction);
  start_if_many();
}

// A block has four jobs and calls start() once. This bounds the scratch memory of any other order of calls.
void SideWork::start_if_many() {
  constexpr size_t kMostWaiting = 8;
  if (waiting_.size() >= kMostWaiting) start();
}

void SideWork::join_other_turn() {
  Turn& other = turns_[1 - turn_];
  if (std::exchange(other.is_busy, false)) other.done.hold_back(gpu_.stream);
}

void SideWork::start() {
  if (waiting_.size() == 0) return;
  const Waiting work = std::exchange(waiting_, {});
  if (gpu_.overlaps) {
    fork_.record(gpu_.stream);
    fork_.hold_back(gpu_.side);
    work.launch(gpu_.side);
    turns_[turn_].done.record(gpu_.side);
    turns_[turn_].is_busy = true;
  } else {
    work.launch(gpu_.stream);
  }

  join_other_turn();
  turn_ = 1 - turn_;
  scratch().reset();
}

void SideWork::finish() {
  // The state is cleared first, so that nothing of a failed capture outlives it.
  const Waiting work = std::exchange(waiting_, {});
  Turn& previous = turns_[1 - turn_];
  turn_ = 0;  // every step then asks the same of each buffer
  if (std::exchange(previous.is_busy, false)) previous.done.hold_back(gpu_.stream);
  work.launch(gpu_.stream);
  scratch().reset();
}

}  // namespace effnet::kernels::cuda::fused
