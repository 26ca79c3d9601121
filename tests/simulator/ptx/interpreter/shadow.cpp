#include "effnet/tests/simulator/ptx/interpreter/shadow.h"

#include <algorithm>
#include <bit>
#include <string>

#include "effnet/tests/simulator/runtime/memory.h"

namespace effnet::simulator::ptx {

Shadow::Shadow(Space space)
    : space_(space),
      origin_(space == Space::global ? reinterpret_cast<uintptr_t>(memory().start()) : 0),
      extent_(space == Space::global ? Memory::kAddressSpace : 1 << 20),
      table_(reinterpret_cast<Page**>(map_pages(extent_ / kPageBytes * sizeof(void*)))) {}

Shadow::Page& Shadow::prepare(size_t number, unsigned bytes) {
  const int shift = std::countr_zero(bytes);
  Page*& page = table_[number];
  if (page == nullptr) {
    if (pages_in_use_ == pages_.size()) pages_.push_back(std::make_unique<Page>());
    page = pages_[pages_in_use_++].get();
    page->number = number;
    page->usable_bytes =
        space_ == Space::global ? memory().bytes_from(memory().start() + number * kPageBytes) : kPageBytes;
    page->cells.assign(kPageBytes >> shift, {});
  } else {
    page->cells.resize(kPageBytes >> shift);
    for (size_t i = page->cells.size(); i-- > 0;) page->cells[i] = page->cells[i >> (page->shift - shift)];
  }
  page->shift = shift;
  return *page;
}

Accesses Shadow::accesses() {
  std::sort(pages_.begin(), pages_.begin() + pages_in_use_,
            [](const auto& a, const auto& b) { return a->number < b->number; });
  const auto ranges_with = [&](Stamp Cell::*stamp) {
    Ranges ranges;
    for (size_t i = 0; i < pages_in_use_; ++i) {
      const Page& page = *pages_[i];
      const auto is_touched = [&](const Cell& cell) { return cell.*stamp != 0; };
      const auto address_of = [&](auto cell) {
        return origin_ + page.number * kPageBytes + ((cell - page.cells.begin()) << page.shift);
      };
      for (auto end = page.cells.begin(); end != page.cells.end();) {
        const auto begin = std::find_if(end, page.cells.end(), is_touched);
        end = std::find_if_not(begin, page.cells.end(), is_touched);
        ranges.add({address_of(begin), address_of(end)});
      }
    }
    return ranges;
  };
  return {ranges_with(&Cell::read), ranges_with(&Cell::write)};
}

void Shadow::clear() {
  for (; pages_in_use_ > 0; --pages_in_use_) table_[pages_[pages_in_use_ - 1]->number] = nullptr;
}

void Shadow::report(Stamp earlier, const Viewpoint& view, Stamp now, bool with_write, unsigned offset) const {
  if (earlier == kBeingCopied) throw Fault("shared memory is used before its cp.async has been waited for");
  constexpr const char* kRivals[] = {"", "lanes", "warps", "blocks"};
  throw Race(std::string("a race between ") + kRivals[static_cast<int>(rival_of(earlier, view, now))] + " on " +
                 (space_ == Space::global ? "global" : "shared") + " memory",
             with_write, offset);
}

void Shadow::leave_bounds() const {
  throw Fault(space_ == Space::global ? "an access lies outside the allocated global memory"
                                      : "an access lies outside the block's shared memory");
}

}  // namespace effnet::simulator::ptx
