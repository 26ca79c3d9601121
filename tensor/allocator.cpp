#include "effnet/tensor/allocator.h"

#include <algorithm>
#include <utility>

#include "effnet/kernels/platform/error.h"

namespace effnet {
namespace {

constexpr size_t kGranule = 256;
// Small pieces live apart, so that a long-lived one does not cut a large gap in two.
constexpr size_t kSmallPiece = size_t{256} << 10;
constexpr size_t kSmallestSegment = size_t{2} << 20, kLargestSpareSegment = size_t{1} << 30;

}  // namespace

Allocator::~Allocator() {
  for (const Segment& segment : segments_) backend_.release(segment.memory.begin);
}

// Segments grow with what is reserved, so there are few. When memory is short, they are only as large as is needed.
Allocator::Segment& Allocator::add_segment(size_t piece_bytes, bool for_small_pieces) {
  const size_t needed = kernels::round_up(piece_bytes, kSmallestSegment);
  const size_t spare =
      std::min({2 * std::max(reserved_, needed), kLargestSpareSegment, backend_.available_bytes() / 8});
  MemoryRange memory{nullptr,
                     for_small_pieces ? needed : std::max(needed, spare / kSmallestSegment * kSmallestSegment)};
  while (memory.begin == nullptr) {
    try {
      memory.begin = static_cast<char*>(backend_.allocate(memory.bytes));
    } catch (const OutOfMemory&) {
      if (std::exchange(memory.bytes, needed) > needed) continue;
      const size_t before = reserved_;
      release_unused_segments();
      if (reserved_ == before) throw;
    }
  }
  reserved_ += memory.bytes;
  return segments_.emplace_back(Segment{memory, for_small_pieces, {{memory.begin, memory.bytes}}});
}

MemoryRange Allocator::allocate(size_t bytes) {
  bytes = kernels::round_up(bytes, kGranule);
  const bool small = bytes <= kSmallPiece;
  const auto take_from = [&](Segment& segment) -> char* {
    const auto gap = std::find_if(segment.gaps.begin(), segment.gaps.end(), [&](auto& g) { return g.second >= bytes; });
    if (gap == segment.gaps.end()) return nullptr;
    const auto [begin, size] = *gap;
    segment.gaps.erase(gap);
    if (size > bytes) segment.gaps.emplace(begin + bytes, size - bytes);
    return begin;
  };

  char* begin = nullptr;
  for (Segment& segment : segments_) {
    if (begin == nullptr && segment.for_small_pieces == small) begin = take_from(segment);
  }
  if (begin == nullptr) begin = take_from(add_segment(bytes, small));
  in_use_ += bytes;
  peak_ = std::max(peak_, in_use_);
  return {begin, bytes};
}

void Allocator::release(MemoryRange piece) {
  in_use_ -= piece.bytes;
  auto& gaps = std::find_if(segments_.begin(), segments_.end(), [&](auto& s) { return s.holds(piece.begin); })->gaps;
  if (const auto after = gaps.extract(piece.begin + piece.bytes)) piece.bytes += after.mapped();
  const auto next = gaps.upper_bound(piece.begin);
  if (next != gaps.begin() && std::prev(next)->first + std::prev(next)->second == piece.begin) {
    std::prev(next)->second += piece.bytes;
  } else {
    gaps.emplace(piece.begin, piece.bytes);
  }
}

bool Allocator::is_free(MemoryRange range) const {
  for (const Segment& segment : segments_) {
    if (!segment.holds(range.begin)) continue;
    const auto next = segment.gaps.upper_bound(range.begin);
    return next != segment.gaps.begin() &&
           std::prev(next)->first + std::prev(next)->second >= range.begin + range.bytes;
  }
  return false;
}

void Allocator::release_unused_segments() {
  std::erase_if(segments_, [&](const Segment& segment) {
    if (!is_free(segment.memory)) return false;
    backend_.release(segment.memory.begin);
    reserved_ -= segment.memory.bytes;
    return true;
  });
}

}  // namespace effnet
