#include "effnet/tests/simulator/shim/machine/block.h"

#include <sanitizer/asan_interface.h>
#include <sanitizer/common_interface_defs.h>

#include <algorithm>
#include <cstring>
#include <utility>

#include "effnet/kernels/cuda/instructions.cuh"
#include "effnet/tests/simulator/runtime/memory.h"

dim3 threadIdx, blockIdx, blockDim, gridDim;

namespace effnet::shim {

std::byte* shared_origin = nullptr;

namespace {

namespace fibers = boost::context::detail;
using State = Thread::State;

constexpr int kMaxThreads = 1024;
// Not a multiple of the page size, so that the tops of the stacks do not compete for one set of the cache.
constexpr size_t kStackBytes = (128 << 10) + 448;
// Far more than any card has, so that a stray address still meets poison.
constexpr size_t kSharedSpan = 4 << 20;

}  // namespace

Block::Block()
    : stacks_(simulator::map_pages(kMaxThreads * kStackBytes)),
      shared_(simulator::map_pages(kSharedSpan)),
      threads_(kMaxThreads) {
  __asan_poison_memory_region(shared_, kSharedSpan);
  for (int i = 0; i < kMaxThreads; ++i) {
    threads_[i].lane = i % 32;
    threads_[i].stack = stacks_ + i * kStackBytes;
    threads_[i].stack_bytes = kStackBytes;
  }
}

void Block::run(const Launch& launch, const std::function<void()>& body, uint64_t number) {
  // Threads that a fault left behind never took the poison off their stack frames.
  if (std::any_of(threads_.begin(), threads_.begin() + 32 * warps_,
                  [](const Thread& thread) { return thread.state != State::returned; })) {
    __asan_unpoison_memory_region(stacks_, kMaxThreads * kStackBytes);
  }
  if (launch.shared_bytes != shared_bytes_) {
    __asan_poison_memory_region(shared_, kSharedStart + shared_bytes_ + 8);
    shared_bytes_ = launch.shared_bytes;
    __asan_unpoison_memory_region(shared_ + kSharedStart, shared_bytes_);
  }
  std::memset(shared_ + kSharedStart, simulator::kPoison, shared_bytes_);

  const int count = launch.thread_count();
  body_ = &body;
  warps_ = (count + 31) / 32;
  reversed_ = number % 2 == 1;
  for (int i = 0; i < 32 * warps_; ++i) {
    Thread& thread = threads_[i];
    thread.state = i < count ? State::ready : State::returned;
    if (number <= 1) thread.index = simulator::place_in(launch.threads, i);
    thread.copies.clear();
    thread.committed_groups = 0;
    thread.sanitizer_state = nullptr;
    thread.context = fibers::make_fcontext(stacks_ + (i + 1) * kStackBytes, kStackBytes, start_thread);
  }

  running_ = this;
  shared_origin = shared_;
  blockIdx = simulator::place_in(launch.grid, number);
  blockDim = launch.threads;
  gridDim = launch.grid;
  warp_turn_ = lane_turn_ = 0;
  switch_to(next_thread());
  if (!fault_.empty()) throw Fault(std::exchange(fault_, {}));
}

void Block::start_thread(fibers::transfer_t from) {
  Block& block = running();
  block.arrive(from);
  (*block.body_)();
  block.pause(State::returned);
}

// AddressSanitizer must be told on both sides of a jump which stack is in use.
void Block::switch_to(Thread& next) {
  Thread& self = *current_;
  if (&next == &self) return;
  current_ = &next;
  threadIdx = next.index;
  const bool for_good = self.state == State::returned && &self != &host_;
  __sanitizer_start_switch_fiber(for_good ? nullptr : &self.sanitizer_state, next.stack, next.stack_bytes);
  arrive(fibers::jump_fcontext(next.context, &self));
}

void Block::arrive(fibers::transfer_t from) {
  Thread& previous = *static_cast<Thread*>(from.data);
  previous.context = from.fctx;
  __sanitizer_finish_switch_fiber(current_->sanitizer_state, &previous.stack, &previous.stack_bytes);
}

void Block::pause(State state) {
  current_->state = state;
  switch_to(next_thread());
}

Thread& Block::next_thread() {
  while (true) {
    Thread* const lanes = &threads_[32 * (reversed_ ? warps_ - 1 - warp_turn_ : warp_turn_)];
    while (lane_turn_ < 32) {
      Thread& thread = lanes[lane_turn_++ ^ (reversed_ ? 31 : 0)];
      if (thread.state == State::ready) return thread;
    }
    lane_turn_ = 0;
    if (finish_warp_operation(lanes) || ++warp_turn_ < warps_) continue;
    warp_turn_ = 0;
    if (!open_barrier()) return host_;
  }
}

bool Block::finish_warp_operation(Thread* lanes) {
  Operands operands{};
  WarpOperation operation = nullptr;
  bool at_barrier = false, differ = false;
  for (int lane = 0; lane < 32; ++lane) {
    const Thread& thread = lanes[lane];
    at_barrier |= thread.state == State::at_barrier;
    if (thread.state != State::at_warp_operation) continue;
    differ |= operation != nullptr && operation != thread.operation;
    operation = thread.operation;
    operands[lane] = thread.operand;
  }
  if (operation == nullptr) return false;
  if (at_barrier || differ) fault("the lanes of a warp did not all reach the same warp operation");
  operation(operands);
  for (int lane = 0; lane < 32; ++lane) {
    if (lanes[lane].state == State::at_warp_operation) lanes[lane].state = State::ready;
  }
  return true;
}

// Threads that have returned count as having arrived, as they do on a card.
bool Block::open_barrier() {
  const auto begin = threads_.begin(), end = begin + 32 * warps_;
  bool opened = false;
  for (auto thread = begin; thread != end; ++thread) {
    if (thread->state != State::at_barrier) continue;
    thread->state = State::ready;
    opened = true;
  }
  return opened;
}

void Block::join_warp(WarpOperation operation, void* operand) {
  current_->operation = operation;
  current_->operand = operand;
  pause(State::at_warp_operation);
}

void Block::join_barrier() { pause(State::at_barrier); }

std::byte* Block::shared(uint32_t address, uint32_t bytes) {
  if (address < kSharedStart || address - kSharedStart + size_t{bytes} > shared_bytes_) {
    fault("an access lies outside the block's shared memory");
  }
  if (address % bytes != 0) fault("an access to shared memory is misaligned");
  return shared_ + address;
}

void Block::fault(const std::string& what) {
  fault_ = what;
  current_->state = State::ready;
  switch_to(host_);
  std::abort();  // nothing resumes a block that has faulted
}

}  // namespace effnet::shim
