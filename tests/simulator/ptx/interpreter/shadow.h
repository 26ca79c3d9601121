// Finds the races within one launch, whatever order its threads happen to run in.
//
// Beside each piece of memory lie the stamps of its latest write and read: which thread, and when. Two accesses of
// which one writes must be by the same thread, or have between them a __syncwarp() of their warp or a barrier of their
// block. Nothing orders two blocks. Races with other launches are the runtime's to find, from the launch's footprint.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "effnet/tests/simulator/runtime/footprint.h"

namespace effnet::simulator::ptx {

// From the lowest bit: a lane (5 bits), its warp (5), the two flags below, and the time. 0 for no access.
using Stamp = uint64_t;
constexpr Stamp kWarpBits = 31 << 5, kSeveralLanes = 1 << 10, kSeveralWarps = 1 << 11, kTick = 1 << 12;
constexpr Stamp kBeingCopied = ~Stamp{0};  // by a cp.async

// The times at which a warp last met others.
struct Viewpoint {
  Stamp block_start = 0, barrier = 0, warp_sync = 0;
  Stamp warp = 0;  // its number, within kWarpBits

  Stamp stamp(int lane) const { return warp_sync | warp | static_cast<Stamp>(lane); }
};

enum class Access : uint8_t { read, write, begin_copy, end_copy };

struct Race : Fault {
  Race(const std::string& what, bool with_write, unsigned offset)
      : Fault(what), with_write(with_write), offset(offset) {}

  bool with_write;  // or else with a read
  unsigned offset;  // of the contested bytes within the access
};

class Shadow {
 public:
  enum class Space : uint8_t { shared, global };

  explicit Shadow(Space space);

  // `bytes` is a power of two, and divides the address. Throws a Fault on a race, or outside every allocation.
  template <Access kAccess>
  void touch(uintptr_t address, unsigned bytes, const Viewpoint& view, int lane) {
    const uintptr_t offset = address - origin_, within = offset % kPageBytes;
    if (offset >= extent_) leave_bounds();
    Page* page = table_[offset / kPageBytes];
    if (page == nullptr || bytes < 1U << page->shift) page = &prepare(offset / kPageBytes, bytes);
    if (within + bytes > page->usable_bytes) leave_bounds();
    Cell* const first = &page->cells[within >> page->shift];
    for (Cell* cell = first; cell != first + (bytes >> page->shift); ++cell) {
      if (const Stamp* rival = touch<kAccess>(*cell, view, view.stamp(lane)))
        report(*rival, view, view.stamp(lane), rival == &cell->write, (cell - first) << page->shift);
    }
  }

  // What has been touched since clear().
  Accesses accesses();
  void clear();

 private:
  static constexpr size_t kPageBytes = 1024;

  struct Cell {
    Stamp write = 0, read = 0;
  };
  // A cell stands for as many bytes as the page's smallest access had.
  struct Page {
    size_t number, usable_bytes;
    int shift;
    std::vector<Cell> cells;
  };
  // Who else may be making an earlier access at this very moment.
  enum class Rival : uint8_t { none, lane, warp, block };

  static Rival rival_of(Stamp earlier, const Viewpoint& view, Stamp now) {
    if (earlier < view.barrier) return earlier != 0 && earlier < view.block_start ? Rival::block : Rival::none;
    if (((earlier ^ now) & (kWarpBits | kSeveralWarps)) != 0) return Rival::warp;
    return earlier < view.warp_sync || earlier == now ? Rival::none : Rival::lane;
  }

  // Returns the stamp that the access races with, or null.
  template <Access kAccess>
  static const Stamp* touch(Cell& cell, const Viewpoint& view, Stamp now) {
    if (kAccess != Access::end_copy && rival_of(cell.write, view, now) != Rival::none) return &cell.write;
    const Rival reader = rival_of(cell.read, view, now);
    if constexpr (kAccess != Access::read) {
      if (reader != Rival::none) return &cell.read;
      cell.write = kAccess == Access::begin_copy ? kBeingCopied : now;
    } else if (reader != Rival::block) {  // one stamp stands for all the reads that a later write could race with
      cell.read = now | (reader == Rival::lane ? kSeveralLanes : 0) | (reader == Rival::warp ? kSeveralWarps : 0);
    }
    return nullptr;
  }

  Page& prepare(size_t number, unsigned bytes);
  [[noreturn]] void report(Stamp earlier, const Viewpoint& view, Stamp now, bool with_write, unsigned offset) const;
  [[noreturn]] void leave_bounds() const;

  Space space_;
  uintptr_t origin_, extent_;
  Page** table_;
  std::vector<std::unique_ptr<Page>> pages_;  // those in use come first, and the rest are kept to be used again
  size_t pages_in_use_ = 0;
};

}  // namespace effnet::simulator::ptx
