#include "effnet/tests/simulator/runtime/work.h"

#include <cstring>

#include "effnet/tests/simulator/runtime/machine.h"
#include "effnet/tests/simulator/runtime/memory.h"

namespace effnet::simulator {
namespace {

// A sign is the top bit of a float, and of the second of two 16-bit numbers.
void negate(Ranges::Range range) {
  for (uintptr_t last = range.begin | 3; last < range.end; last += 4) *reinterpret_cast<uint8_t*>(last) ^= 0x80;
}

void show_defect(const Defect& defect, const Work& work, bool in_graph, const Ranges& written) {
  using enum Defect::Kind;
  const bool negates =
      defect.kind == wrong || (defect.kind == graphs && in_graph) || (defect.kind == overlap && work.overlaps);
  if (!negates && defect.kind != nan && defect.kind != crash) return;
  if (work.name().find(defect.kernel) == std::string::npos) return;
  if (defect.kind == crash) {
    machine().card().has_crashed = true;
    throw Fault(kCrash);
  }
  for (const Ranges::Range range : written) {
    negates ? negate(range) : void(std::memset(reinterpret_cast<void*>(range.begin), kPoison, range.end - range.begin));
  }
}

}  // namespace

std::string Work::name() const { return kernel != nullptr ? name_of(kernel) : call; }

const Accesses& History::run(const Work& work, const Defect& defect) {
  Footprint footprint;
  try {
    work.run(footprint);
  } catch (const Fault& fault) {
    throw Fault(fault.what() + (", in " + work.name()));
  }
  count(work, footprint);
  if (work.kind == Work::Kind::kernel || work.kind == Work::Kind::library) {
    show_defect(defect, work, of_graph_, footprint.all.written);
  }

  const auto require_apart = [&](const Accesses& accesses, const Piece& other, const std::string& between) {
    if (!accesses.clashes_with(other.accesses)) return;
    throw Fault("a race between " + between + ": " + other.work.name() + " and " + work.name());
  };
  std::vector<Piece>& own = streams_[work.stream];
  if (work.overlaps && !own.empty() && own.back().work.kernel != nullptr) {
    require_apart(footprint.early, own.back(), "overlapping launches");
  }
  for (const auto& [stream, pieces] : streams_) {
    const size_t over = work.clock.contains(stream) ? work.clock.at(stream) : 0;
    for (auto piece = pieces.rbegin(); piece != pieces.rend() && piece->work.clock.at(stream) > over; ++piece) {
      require_apart(footprint.all, *piece, "streams");
    }
  }
  own.push_back({{.call = work.call, .kernel = work.kernel, .clock = work.clock}, std::move(footprint.all)});
  return own.back().accesses;
}

}  // namespace effnet::simulator
