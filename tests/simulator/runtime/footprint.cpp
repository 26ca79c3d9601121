#include "effnet/tests/simulator/runtime/footprint.h"

#include <algorithm>

namespace effnet::simulator {

void Ranges::add(Range range) {
  if (range.begin == range.end) return;
  if (ranges_.empty() || ranges_.back().end < range.begin) return ranges_.push_back(range);
  const auto first = std::partition_point(ranges_.begin(), ranges_.end(), [&](Range r) { return r.end < range.begin; });
  auto last = first;
  for (; last != ranges_.end() && last->begin <= range.end; ++last) {
    range = {std::min(range.begin, last->begin), std::max(range.end, last->end)};
  }
  ranges_.insert(ranges_.erase(first, last), range);
}

void Ranges::add(const Ranges& more) {
  for (const Range range : more) add(range);
}

bool Ranges::meets(const Ranges& other) const {
  for (auto a = begin(), b = other.begin(); a != end() && b != other.end();) {
    if (a->begin < b->end && b->begin < a->end) return true;
    ++(a->end < b->end ? a : b);
  }
  return false;
}

uint64_t Ranges::bytes() const {
  uint64_t sum = 0;
  for (const Range range : ranges_) sum += range.end - range.begin;
  return sum;
}

void Accesses::add(const Accesses& more) {
  read.add(more.read);
  written.add(more.written);
}

bool Accesses::clashes_with(const Accesses& other) const {
  return written.meets(other.written) || written.meets(other.read) || read.meets(other.written);
}

}  // namespace effnet::simulator
