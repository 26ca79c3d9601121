#include "effnet/tests/simulator/runtime/memory.h"

#include <sys/mman.h>

#include <algorithm>
#include <cstring>
#include <new>

#include "effnet/kernels/view.h"
#include "effnet/tests/simulator/runtime/executor.h"

namespace effnet::simulator {
namespace {

constexpr size_t kPageBytes = 4096, kGuardBytes = 16 * kPageBytes;

size_t span_of(size_t bytes) { return kernels::round_up(bytes, kPageBytes) + kGuardBytes; }

}  // namespace

std::byte* map_pages(size_t bytes) {
  void* pages = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (pages == MAP_FAILED) throw std::bad_alloc();
  return static_cast<std::byte*>(pages);
}

Memory::Memory() : start_(map_pages(kAddressSpace)), top_(start_ + kGuardBytes) {
  mprotect(start_, kAddressSpace, PROT_NONE);
  madvise(start_, kAddressSpace, MADV_HUGEPAGE);  // fewer pages to protect at each wait
}

void* Memory::allocate(size_t bytes, int card, bool real) {
  std::byte* const address = top_;
  if (span_of(bytes) > kAddressSpace - (top_ - start_)) return nullptr;
  top_ += span_of(bytes);
  allocations_[address] = {bytes, card, real};
  if (real) {
    forbid(address - kGuardBytes, kGuardBytes);
    forbid(address + bytes, span_of(bytes) - bytes);
    fresh_.push_back(address);
  }
  return address;
}

bool Memory::release(void* memory) {
  const auto found = allocations_.find(static_cast<std::byte*>(memory));
  if (found == allocations_.end()) return false;
  if (found->second.real) {
    forbid(memory, found->second.bytes);
    madvise(memory, span_of(found->second.bytes), MADV_DONTNEED);
    std::erase(fresh_, memory);
  }
  allocations_.erase(found);
  return true;
}

size_t Memory::bytes_in_use(int card) const {
  size_t bytes = 0;
  for (const auto& entry : allocations_) bytes += entry.second.card == card ? entry.second.bytes : 0;
  return bytes;
}

size_t Memory::bytes_from(const void* address) const {
  const auto* first = static_cast<const std::byte*>(address);
  auto found = allocations_.upper_bound(first);
  if (found == allocations_.begin()) return 0;
  --found;
  return std::max<ptrdiff_t>(found->first + found->second.bytes - first, 0);
}

Memory::Opened::Opened(Memory& memory) : memory_(memory) {
  mprotect(memory.start_, memory.top_ - memory.start_, PROT_READ | PROT_WRITE);
  for (std::byte* address : memory.fresh_) std::memset(address, kPoison, memory.allocations_.at(address).bytes);
  memory.fresh_.clear();
}

Memory::Opened::~Opened() { mprotect(memory_.start_, memory_.top_ - memory_.start_, PROT_NONE); }

Memory& memory() {
  static Memory& instance = *new Memory;  // devices outlive every destructor
  return instance;
}

}  // namespace effnet::simulator
