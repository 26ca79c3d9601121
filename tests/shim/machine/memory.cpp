#include "effnet/tests/shim/machine/memory.h"

#include <sanitizer/asan_interface.h>
#include <sys/mman.h>

#include <cstring>
#include <new>

#include "effnet/kernels/view.h"

// LeakSanitizer needs ptrace, which containers often forbid. Fake stacks would cost every fiber a megabyte.
extern "C" const char* __asan_default_options() { return "detect_leaks=0:detect_stack_use_after_return=0"; }

namespace effnet::shim {
namespace {

// Addresses are never used twice, so whatever was released stays poisoned.
constexpr size_t kAddressSpace = size_t{1} << 42, kPageBytes = 4096, kGuardBytes = 16 * kPageBytes;

size_t span_of(size_t bytes) { return kernels::round_up(bytes, kPageBytes) + kGuardBytes; }

}  // namespace

std::byte* map_pages(size_t bytes) {
  void* pages = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (pages == MAP_FAILED) throw std::bad_alloc();
  return static_cast<std::byte*>(pages);
}

void unmap_pages(std::byte* pages, size_t bytes) {
  __asan_unpoison_memory_region(pages, bytes);
  munmap(pages, bytes);
}

Memory::Memory() : start_(map_pages(kAddressSpace)), top_(start_ + kGuardBytes) {
  mprotect(start_, kAddressSpace, PROT_NONE);
}

void* Memory::allocate(size_t bytes, int card, bool real) {
  std::byte* const address = top_;
  if (span_of(bytes) > kAddressSpace - (top_ - start_)) return nullptr;
  top_ += span_of(bytes);
  allocations_[address] = {bytes, card, real};
  if (real) {
    __asan_poison_memory_region(address - kGuardBytes, kGuardBytes);
    __asan_poison_memory_region(address + bytes, span_of(bytes) - bytes);
    fresh_.push_back(address);
  }
  return address;
}

bool Memory::release(void* memory) {
  const auto found = allocations_.find(static_cast<std::byte*>(memory));
  if (found == allocations_.end()) return false;
  if (found->second.real) {
    __asan_poison_memory_region(memory, found->second.bytes);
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

bool Memory::holds(const void* address, size_t bytes) const {
  const auto* first = static_cast<const std::byte*>(address);
  auto found = allocations_.upper_bound(first);
  if (found == allocations_.begin()) return false;
  --found;
  return first + bytes <= found->first + found->second.bytes;
}

void Memory::open() {
  mprotect(start_, top_ - start_, PROT_READ | PROT_WRITE);
  for (std::byte* address : fresh_) std::memset(address, kPoison, allocations_.at(address).bytes);
  fresh_.clear();
}

void Memory::close() { mprotect(start_, top_ - start_, PROT_NONE); }

Memory& memory() {
  static Memory& instance = *new Memory;  // devices outlive every destructor
  return instance;
}

}  // namespace effnet::shim
