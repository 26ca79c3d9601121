// Hands out pieces of a few large segments, because asking the system is slow: it waits for the GPU, or costs the CPU a
// page fault every few kilobytes. A piece goes to the first gap that fits, so a step that repeats gets the same
// addresses each time, and after its first run nothing more is taken from the system.
//
// A released piece can be handed out again at once, even while a kernel still uses it: the next kernel runs after it.
#pragma once

#include <map>
#include <vector>

#include "effnet/kernels/backend.h"

namespace effnet {

struct MemoryRange {
  char* begin;
  size_t bytes;
};

class Allocator {
 public:
  explicit Allocator(kernels::Backend& backend) : backend_(backend) {}
  ~Allocator();
  Allocator(const Allocator&) = delete;
  Allocator& operator=(const Allocator&) = delete;

  MemoryRange allocate(size_t bytes);
  void release(MemoryRange piece);
  // Whether all of this range lies in a segment, and none of it is handed out.
  bool is_free(MemoryRange range) const;
  void release_unused_segments();

  size_t in_use() const { return in_use_; }
  size_t peak() const { return peak_; }
  size_t reserved() const { return reserved_; }
  void reset_peak() { peak_ = in_use_; }

 private:
  struct Segment {
    MemoryRange memory;
    bool for_small_pieces;
    std::map<char*, size_t> gaps;

    bool holds(const char* address) const { return address >= memory.begin && address < memory.begin + memory.bytes; }
  };

  Segment& add_segment(size_t piece_bytes, bool for_small_pieces);

  kernels::Backend& backend_;
  std::vector<Segment> segments_;
  size_t in_use_ = 0, peak_ = 0, reserved_ = 0;
};

}  // namespace effnet
