// One block of a kernel, run on the host: each of its threads is a fiber.
//
// A thread runs until it needs the others: at a barrier, or at an operation of its whole warp. Each warp goes as far
// as it can before the next one starts, and every other block takes warps and lanes in reverse. So a missing barrier
// usually shows as a wrong result.
#pragma once

#include <cuda_runtime.h>

#include <array>
#include <boost/context/detail/fcontext.hpp>
#include <string>
#include <vector>

#include "effnet/tests/simulator/runtime/executor.h"

namespace effnet::shim {

using simulator::Fault;
using simulator::kSharedStart;
using simulator::Launch;

// The lanes' operands, null for lanes that have returned. The operation leaves its results in them.
using Operands = std::array<void*, 32>;
using WarpOperation = void (*)(const Operands&);

// A cp.async that has not been waited for.
struct PendingCopy {
  std::byte* to;
  uint4 data;
  int group;
};

struct Thread {
  enum class State : uint8_t { ready, at_warp_operation, at_barrier, returned };

  State state = State::returned;
  int lane = 0;
  dim3 index;
  WarpOperation operation = nullptr;
  void* operand = nullptr;
  std::vector<PendingCopy> copies;
  int committed_groups = 0;

  boost::context::detail::fcontext_t context = nullptr;
  const void* stack = nullptr;
  size_t stack_bytes = 0;
  void* sanitizer_state = nullptr;
};

class Block {
 public:
  Block();
  Block(const Block&) = delete;
  Block& operator=(const Block&) = delete;

  // Runs the launch's block of that number, whose threads each run `body`. Throws a Fault.
  void run(const Launch& launch, const std::function<void()>& body, uint64_t number);

  bool has_waited = false;  // for the previous kernel, in any thread

  // The rest is for the thread that is running.
  static Block& running() { return *running_; }
  Thread& thread() const { return *current_; }

  void join_warp(WarpOperation operation, void* operand);
  void join_barrier();
  // Checks the bounds, and that the address is a multiple of `bytes`.
  std::byte* shared(uint32_t address, uint32_t bytes);
  [[noreturn]] void fault(const std::string& what);

 private:
  static void start_thread(boost::context::detail::transfer_t from);
  void arrive(boost::context::detail::transfer_t from);
  void switch_to(Thread& next);
  void pause(Thread::State state);
  Thread& next_thread();
  bool finish_warp_operation(Thread* lanes);
  bool open_barrier();

  static inline Block* running_ = nullptr;

  std::byte *stacks_, *shared_;
  std::vector<Thread> threads_;
  Thread host_;
  Thread* current_ = &host_;
  const std::function<void()>* body_ = nullptr;
  size_t shared_bytes_ = 0;
  int warps_ = 0, warp_turn_ = 0, lane_turn_ = 0;
  bool reversed_ = false;
  std::string fault_;
};

}  // namespace effnet::shim
