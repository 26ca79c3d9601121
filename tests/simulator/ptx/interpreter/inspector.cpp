#include "effnet/tests/simulator/ptx/interpreter/inspector.h"

#include <algorithm>

#include "effnet/tests/simulator/ptx/interpreter/warp.h"

namespace effnet::simulator::ptx {
namespace {

Inspector* living_inspector = nullptr;

// The distinct pieces of `size` bytes in which these lanes' accesses start, by their numbers.
std::vector<uint64_t> pieces_of(const Request& request, LaneMask lanes, unsigned size) {
  std::vector<uint64_t> pieces;
  for_each_lane(request.lanes & lanes, [&](int lane) { pieces.push_back(request.addresses[lane] / size); });
  std::ranges::sort(pieces);
  pieces.erase(std::unique(pieces.begin(), pieces.end()), pieces.end());
  return pieces;
}

// The banks serve 128 bytes a turn, so wide accesses go by halves or quarters of the warp. Within such a group, lanes
// that ask for different words of one bank take turns.
uint64_t bank_conflicts_of(const Request& request) {
  const unsigned size = std::max(request.bytes, 4U), group = 128 / size;
  uint64_t conflicts = 0;
  for (unsigned first = 0; first < kLanes; first += group) {
    std::array<int, kLanes> turns{};
    for (const uint64_t piece : pieces_of(request, kAllLanes >> (kLanes - group) << first, size))
      ++turns[piece % group];
    conflicts += std::max(1, std::ranges::max(turns)) - 1;
  }
  return conflicts;
}

Inspector::Cost cost_of(const Request& request) {
  constexpr unsigned kSectorBytes = 32;
  Inspector::Cost cost{.requests = 1, .lanes = static_cast<uint64_t>(std::popcount(request.lanes))};
  if (request.memory == MemoryKind::shared) cost.bank_conflicts = bank_conflicts_of(request);
  if (request.memory != MemoryKind::global) return cost;
  cost.bytes_moved = kSectorBytes * pieces_of(request, kAllLanes, kSectorBytes).size();
  cost.bytes_used = request.bytes * pieces_of(request, kAllLanes, request.bytes).size();
  return cost;
}

}  // namespace

Inspector::Cost& Inspector::Cost::operator+=(const Cost& more) {
  return *this = {requests + more.requests, lanes + more.lanes, bytes_moved + more.bytes_moved,
                  bytes_used + more.bytes_used, bank_conflicts + more.bank_conflicts};
}

Inspector::Inspector() { living_inspector = this; }
Inspector::~Inspector() { living_inspector = nullptr; }
Inspector* Inspector::current() { return living_inspector; }

void Inspector::start_block(const Program& program, uint64_t number) {
  program_ = &program;
  block_ = number;
  shared_past_.clear();
  if (number == 0) global_past_.clear();
}

void Inspector::watch(const Request& request, const std::function<void(int)>& make) {
  if (request.lanes == 0) return;
  const SourceLine& line = program_->lines[request.statement];
  costs[{line, request.memory, request.writes}] += cost_of(request);
  if (request.memory == MemoryKind::local) return for_each_lane(request.lanes, make);

  auto& pasts = request.memory == MemoryKind::shared ? shared_past_ : global_past_;
  for_each_lane(request.lanes, [&](int lane) {
    const uint64_t thread = (block_ * kLanes + request.warp) * kLanes + lane, start = request.addresses[lane];
    try {
      make(lane);
    } catch (const Race& race) {
      const Past& past = pasts[(start + race.offset) / 2];
      const uint32_t rival = race.with_write ? past.write : (past.reader == thread ? past.read_by_another : past.read);
      if (rival != kNoStatement)
        mistake = {race.what(), line, request.writes, Site{program_->lines[rival], request.memory, race.with_write}};
      throw;
    }
    for (uint64_t address = start; address < start + request.bytes; address += 2) {
      Past& past = pasts[address / 2];
      if (!request.writes && std::exchange(past.reader, thread) != thread) past.read_by_another = past.read;
      (request.writes ? past.write : past.read) = request.statement;
    }
  });
}

void Inspector::note_fault(const std::string& what, uint32_t statement) {
  if (!mistake) mistake = {what, program_->lines[statement]};
}

}  // namespace effnet::simulator::ptx
