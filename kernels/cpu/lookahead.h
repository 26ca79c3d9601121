// Overlaps memory with arithmetic. A pass works on one strip of a tensor at a time, in phases that each wait either
// for memory or for the multipliers. The processor's own prefetcher looks only a few lines ahead, so memory would idle
// while a strip is multiplied. Instead, all phases of one strip take turns to ask for a few lines of the next.
#pragma once

#include <array>

#include "effnet/kernels/cpu/ranges.h"

namespace effnet::kernels::cpu {

// The tensors that a pass reads or writes in step with its rows. Null ones are left out.
using Streams = std::array<Input, 3>;

class Lookahead {
 public:
  explicit Lookahead(int64_t expected_steps = 64) : expected_steps_(expected_steps) {}

  // Starts a strip. It is assumed to take as many steps as the one before, and the requests are spread over them.
  void restart() {
    expected_steps_ = steps_ > 0 ? steps_ : expected_steps_;
    steps_ = total_lines_ = quota_ = lines_left_ = regions_left_ = 0;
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
    quota_ = std::min(ceil_div(total_lines_, expected_steps_), kMostAtOnce);
  }
  void add(const Streams& tensors, Range rows, Range columns) {
    for (const Input& tensor : tensors) add(tensor, rows, columns);
  }

  // To be called every hundred cycles or so.
  [[gnu::always_inline]] void step() {
    ++steps_;
    for (int64_t wanted = quota_; wanted > 0;) {
      if (lines_left_ == 0 && !next_row()) return;
      const int64_t lines = std::min(wanted, lines_left_);
      for (int64_t line = 0; line < lines; ++line) {
        __builtin_prefetch(reinterpret_cast<const void*>(address_ + line * kLine), 0, /*locality=*/2);
      }
      address_ += lines * kLine;
      lines_left_ -= lines;
      wanted -= lines;
    }
  }

 private:
  static constexpr int64_t kFloat = sizeof(float), kLine = 64;
  static constexpr int64_t kMostAtOnce = 24;  // about as many misses as a core keeps in flight

  struct Region {
    uintptr_t start;
    int64_t stride, rows, lines;
  };

  [[gnu::always_inline]] bool next_row() {
    if (current_.rows == 0) {
      if (regions_left_ == 0) {
        quota_ = 0;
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
  int64_t quota_ = 0, steps_ = 0, expected_steps_;
};

}  // namespace effnet::kernels::cpu
