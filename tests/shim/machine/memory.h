// The cards' memory: one range of addresses that the host can touch only while queued work runs, so that host code
// which follows a device pointer crashes here as it would beside a card.
#pragma once

#include <cstddef>
#include <map>
#include <vector>

namespace effnet::shim {

// Fills fresh memory. It is NaN in every floating-point type.
constexpr int kPoison = 0xff;

std::byte* map_pages(size_t bytes);
void unmap_pages(std::byte* pages, size_t bytes);

class Memory {
 public:
  Memory();

  // Between guard zones, at a multiple of 256 bytes. An allocation that is not `real` is only an address.
  void* allocate(size_t bytes, int card, bool real);
  // False if it is not an allocation.
  bool release(void* memory);
  size_t bytes_in_use(int card) const;

  bool is_device(const void* address) const { return address >= start_ && address < top_; }
  // Whether the bytes lie within one allocation.
  bool holds(const void* address, size_t bytes) const;

  void open();
  void close();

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

}  // namespace effnet::shim
