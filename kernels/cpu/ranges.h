// How the CPU kernels name a part of a tensor, and how they cut work into parts.
#pragma once

#include <algorithm>
#include <cstdint>
#include <iterator>

#include "effnet/kernels/view.h"

namespace effnet::kernels::cpu {

struct Range {
  int64_t begin = 0, end = 0;

  int64_t size() const { return end - begin; }
  Range operator&(Range other) const { return {std::max(begin, other.begin), std::min(end, other.end)}; }
};

// A range in parts of `step`; the last may be shorter.
struct Split {
  Range whole;
  int64_t step = 1;

  // At most `parts` parts, as equal as a step that is a multiple of `multiple` allows.
  static Split into(Range whole, int64_t parts, int64_t multiple = 1) {
    return {whole, round_up(ceil_div(whole.size(), std::max<int64_t>(parts, 1)), multiple)};
  }

  int64_t count() const { return ceil_div(whole.size(), step); }
  struct Iterator {
    Range rest;
    int64_t step;

    Range operator*() const { return {rest.begin, std::min(rest.begin + step, rest.end)}; }
    void operator++() { rest.begin += step; }
    bool operator==(std::default_sentinel_t /*end*/) const { return rest.begin >= rest.end; }
  };
  Iterator begin() const { return {whole, step}; }
  std::default_sentinel_t end() const { return {}; }
  // Empty beyond the last part.
  Range operator[](int64_t part) const {
    return {std::min(whole.begin + part * step, whole.end), std::min(whole.begin + (part + 1) * step, whole.end)};
  }
};

// Work is cut into about this many tasks, enough to keep 16 threads level. Wherever the cut decides the order in which
// numbers are added, it follows from the shape alone, so that results do not depend on the number of threads.
constexpr int64_t kTasks = 64;

// A matrix whose rows are contiguous. Activations have a row for each pixel and a column for each channel.
template <class T>
struct Rows {
  T* data = nullptr;
  int64_t stride = 0;

  T* operator[](int64_t row) const { return data + row * stride; }
  // The part that starts at this element. Null stays null.
  Rows from(int64_t row, int64_t column = 0) const { return {data ? data + row * stride + column : nullptr, stride}; }
  explicit operator bool() const { return data != nullptr; }
  operator Rows<const T>() const { return {data, stride}; }
};

using Input = Rows<const float>;
using Output = Rows<float>;

inline Input rows_of(ConstView view, int64_t channels) { return {view.as<float>(), channels}; }
inline Output rows_of(View view, int64_t channels) { return {view.as<float>(), channels}; }

// Calls visit(sample, its rows) for each sample of `pixels` rows that has a share in `rows`.
template <class Visit>
void for_each_sample(Range rows, int64_t pixels, const Visit& visit) {
  for (int64_t sample = rows.begin / pixels; sample * pixels < rows.end; ++sample) {
    visit(sample, rows & Range{sample * pixels, (sample + 1) * pixels});
  }
}

}  // namespace effnet::kernels::cpu
