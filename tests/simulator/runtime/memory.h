// The cards' memory: one range of addresses that the host can touch only while queued work runs, so that host code
// which follows a device pointer crashes here as it would beside a card.
#pragma once

#include <algorithm>
#include <cstddef>
#include <map>
#include <vector>

namespace effnet::simulator {

// Fills fresh memory. It is NaN in every floating-point type.
constexpr int kPoison = 0xff;

// Zeros that take no room until they are written, for the rest of the program.
std::byte* map_pages(size_t bytes);

class Memory {
 public:
  // Addresses are never used twice, so a pointer to what was released stays wrong.
  static constexpr size_t kAddressSpace = size_t{1} << 42;

  Memory();

  // Between guard zones, at the start of a page. An allocation that is not `real` is only an address.
  void* allocate(size_t bytes, int card, bool real);
  // False if it is not an allocation.
  bool release(void* memory);
  size_t bytes_in_use(int card) const;

  std::byte* start() const { return start_; }
  // How many bytes of an allocation begin here. 0 outside them all.
  size_t bytes_from(const void* address) const;
  bool holds(const void* address, size_t bytes) const { return bytes_from(address) >= std::max<size_t>(bytes, 1); }

  // While one lives, the memory can be touched.
  class Opened {
   public:
    explicit Opened(Memory& memory);
    ~Opened();
    Opened(const Opened&) = delete;
    Opened& operator=(const Opened&) = delete;

   private:
    Memory& memory_;
  };

 private:
  struct Allocation {
    size_t bytes;
    int card;
    bool real;
  };

  std::byte *start_, *top_;
  std::map<const std::byte*, Allocation> allocations_;
  std::vector<std::byte*> fresh_;
};

Memory& memory();

}  // namespace effnet::simulator
