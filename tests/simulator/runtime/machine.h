// What the parts of the runtime share.
#pragma once

#include <cuda_runtime.h>

#include <deque>
#include <map>
#include <set>
#include <string>

#include "effnet/tests/simulator/runtime/executor.h"
#include "effnet/tests/simulator/runtime/work.h"

namespace effnet::simulator {

constexpr const char* kCrash = "an illegal memory access was encountered";

struct SimulatedCard {
  CardModel model;
  History history{/*of_graph=*/false};
  bool has_crashed = false;
  std::set<const void*> considered_kernels, launched_kernels;
  std::map<const void*, size_t> shared_limits;  // of the kernels that have asked for more
};

struct Machine {
  std::deque<SimulatedCard> cards{{first_card()}};
  int current_card = 0, driver_version = CUDART_VERSION;
  bool plan_only = false;
  Counts counts;
  std::string error;
  std::string fault;  // of a kernel. As on a card, every wait reports it; here only until cudaGetLastError()

  std::map<int, cudaStream_t> streams;  // by their numbers
  Clock host_clock;                     // what the host has waited for
  int capture = 0;                      // the number of the capture in progress, or 0
  bool capture_is_spoiled = false;

  std::map<const std::byte*, size_t> pinned_memory;

  SimulatedCard& card() { return cards[current_card]; }
};

Machine& machine();

// Notes a broken rule, which also spoils a capture in progress.
cudaError_t fail(const std::string& what);

cudaError_t enqueue(cudaStream_t stream, Work work);
// Runs everything that is queued on the current card.
cudaError_t finish_all();
// Drops the current card's work that would never end.
void abort_stalled_work();

}  // namespace effnet::simulator
