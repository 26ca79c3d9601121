// Sums across the processes of a job, of values that lie in a back end's memory.
#pragma once

#include <functional>
#include <memory>
#include <string>

#include "effnet/kernels/backend.h"

namespace effnet::kernels {

// All processes make the same calls in the same order. A graph may capture them, as long as it joins what it begins.
class Exchange {
 public:
  virtual ~Exchange() = default;

  // Replaces the values, as the back end's calls so far leave them, by their sums over all processes. That may go on
  // beside later calls, which must leave these values alone.
  virtual void begin_sum(float* values, int64_t count) = 0;
  // Calls to the back end that are made after this one see all the sums.
  virtual void join() = 0;
};

struct Peers {
  int rank = 0, size = 1;
  // Returns, in every process, the bytes that rank 0 gave.
  std::function<std::string(const std::string&)> broadcast;
  double patience_seconds = 300;  // after which a peer that has not answered is an Error
};

// For a back end from open_cuda_backend(), on a card of its own. Waits for all peers. Graphs that have captured the
// exchange must be destroyed before it is.
std::unique_ptr<Exchange> open_nccl_exchange(Backend& backend, const Peers& peers);

// The cards that this process sees, without opening any. 0 if CUDA cannot start.
int count_cuda_cards();

}  // namespace effnet::kernels
