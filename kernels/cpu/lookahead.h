// Overlaps memory with arithmetic. A pass works on one strip of a tensor at a time, in phases that each wait either
// for memory or for the multipliers. The processor's own prefetcher looks only a few lines ahead, so memory would idle
// while a strip is multiplied. Instead, the multiplying loops ask for the next strip, a few lines at a time.
//
// The pace matters: a core has only about twenty misses in flight, and drops requests beyond those. So loops report
// roughly how many cycles they take, and the requests are spread evenly over a strip's time.
#pragma once

#include <array>

#include "effnet/kernels/cpu/ranges.h"

namespace effnet::kernels::cpu {

// The tensors that a pass reads or writes in step with its rows. Null ones are left out.
using Streams = std::array<Input, 3>;

// The address need not be valid.
[[gnu::always_inline]] inline void prefetch(uintptr_t address) {
  __builtin_prefetch(reinterpret_cast<const void*>(address), /*write=*/0, /*locality=*/2);
}

class Lookahead {
 public:
  // Starts a strip, which is assumed to take as long as the one before.
  void restart() {
    expected_cycles_ = cycles_;
    cycles_ = total_lines_ = pace_ = due_ = lines_left_ = regions_left_ = 0;
    current_.rows = 0;
  }

  // Nothing is read, so the region may reach beyond the tensor's end.
  void add(Input tensor, Range rows, Range columns) {
    if (!tensor || rows.size() <= 0) return;
    const auto start = reinterpret_cast<uintptr_t>(tensor.data) + (rows.begin * tensor.stride + columns.begin) * kFloat;
    const bool contiguous = columns.size() >= tensor.stride;
    const int64_t run = contiguous ? rows.size() * tensor.stride : columns.size();
    const Region region{start, tensor.stride * kFloat, contiguous ? 1 : rows.size(), ceil_div(run * kFloat, kLine)};
    regions_[regions_left_++] = region;
    total_lines_ += region.rows * region.lines;
    const int64_t even_pace = expected_cycles_ > 0 ? total_lines_ * kWhole / expected_cycles_ + 1 : kFirstPace;
    pace_ = std::min(even_pace, kFastestPace);
  }
  void add(const Streams& tensors, Range rows, Range columns) {
    for (const Input& tensor : tensors) add(tensor, rows, columns);
  }

  // To be called every hundred cycles or so.
  [[gnu::always_inline]] void advance(int64_t cycles) {
    cycles_ += cycles;
    const int64_t due = due_ + cycles * pace_;
    due_ = due & (kWhole - 1);
    for (int64_t wanted = due >> kFractionBits; wanted > 0;) {
      if (lines_left_ == 0 && !next_row()) return;
      const int64_t lines = std::min(wanted, lines_left_);
      for (int64_t line = 0; line < lines; ++line) prefetch(address_ + line * kLine);
      address_ += lines * kLine;
      lines_left_ -= lines;
      wanted -= lines;
    }
  }

 private:
  static constexpr int64_t kFloat = sizeof(float), kLine = 64;
  static constexpr int64_t kFractionBits = 16, kWhole = 1 << kFractionBits;  // pace_ and due_ are in fixed point
  static constexpr int64_t kFirstPace = kWhole / 32, kFastestPace = kWhole / 6;

  struct Region {
    uintptr_t start;
    int64_t stride, rows, lines;
  };

  [[gnu::always_inline]] bool next_row() {
    if (current_.rows == 0) {
      if (regions_left_ == 0) {
        pace_ = 0;
        return false;
      }
      current_ = regions_[--regions_left_];
    }
    address_ = current_.start;
    lines_left_ = current_.lines;
    current_.start += current_.stride;
    --current_.rows;
    return true;
  }

  std::array<Region, 8> regions_;
  Region current_{};
  uintptr_t address_ = 0;
  int64_t regions_left_ = 0, lines_left_ = 0, total_lines_ = 0;
  int64_t pace_ = 0, due_ = 0;  // lines a cycle, and the part of a line that is owed
  int64_t cycles_ = 0, expected_cycles_ = 0;
};

}  // namespace effnet::kernels::cpu
