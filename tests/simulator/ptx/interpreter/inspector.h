// A closer look at the kernels, for someone who is writing one: what their accesses cost, and the source lines of a
// mistake. The lines are known for PTX that nvcc made with -lineinfo.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <unordered_map>

#include "effnet/tests/simulator/ptx/interpreter/program.h"

namespace effnet::simulator::ptx {

enum class MemoryKind : uint8_t { global, shared, local };

// What one instruction of one warp asks of memory.
struct Request {
  MemoryKind memory;
  bool writes;
  uint32_t statement;
  int warp;
  LaneMask lanes;
  unsigned bytes;                      // for each lane
  std::array<uint64_t, 32> addresses;  // of the lanes that take part
};

// It sees the kernels that run while it lives, and they run several times slower.
class Inspector {
 public:
  struct Site {
    SourceLine line;
    MemoryKind memory;
    bool writes;

    auto operator<=>(const Site&) const = default;  // NOLINT(modernize-use-nullptr): it mistakes the implied 0
  };
  struct Cost {
    uint64_t requests = 0, lanes = 0;
    // Of global memory, which moves in whole sectors of 32 bytes. Lanes that ask for the same byte use it once.
    uint64_t bytes_moved = 0, bytes_used = 0;
    // Of shared memory, whose 32 banks each serve one word at a time: the turns that requests take beyond the fewest.
    uint64_t bank_conflicts = 0;

    Cost& operator+=(const Cost& more);
  };
  struct Mistake {
    std::string what;
    SourceLine line;
    // For a race: whether the access at `line` writes, and the access that it races with.
    bool writes = false;
    std::optional<Site> rival;
  };

  Inspector();
  ~Inspector();
  Inspector(const Inspector&) = delete;
  Inspector& operator=(const Inspector&) = delete;

  std::map<Site, Cost> costs;
  uint64_t instructions = 0;  // of warps
  std::optional<Mistake> mistake;

  // ---- For the interpreter.

  static Inspector* current();  // or null
  void start_block(const Program& program, uint64_t number);
  // Calls make(lane) for each lane, which makes its access or throws a Fault.
  void watch(const Request& request, const std::function<void(int)>& make);
  void note_fault(const std::string& what, uint32_t statement);

 private:
  static constexpr uint32_t kNoStatement = ~0U;

  // The statements that last touched two bytes. A write races with the latest read by any other thread.
  struct Past {
    uint32_t write = kNoStatement, read = kNoStatement, read_by_another = kNoStatement;
    uint64_t reader = 0;
  };

  const Program* program_ = nullptr;
  uint64_t block_ = 0;
  std::unordered_map<uint64_t, Past> global_past_, shared_past_;
};

}  // namespace effnet::simulator::ptx
