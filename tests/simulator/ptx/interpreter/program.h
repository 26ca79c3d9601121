// A kernel's PTX, decoded so that running an instruction is one call.
#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <utility>
#include <vector>

namespace effnet::simulator::ptx {

struct Warp;
struct Instruction;

using LaneMask = uint32_t;
constexpr LaneMask kAllLanes = ~0U;

// A place in a warp's registers, which holds 32 bits for each lane. A value of 64 bits takes two. Predicates, which
// are 0 or 1, and constants have places too.
using Slot = uint16_t;

// The first slots are x, y and z of each of these.
enum SpecialSlot : Slot { kThreadIndex = 0, kBlockSize = 3, kBlockIndex = 6, kGridSize = 9, kSpecialSlots = 12 };

using Execute = void (*)(Warp& warp, const Instruction& instruction, LaneMask lanes);

enum class Flow : uint8_t {
  plain,
  collective,  // all the warp's lanes must reach it first
  barrier,     // and all the block's warps
  branch,
  exit,
};

struct Instruction {
  Execute execute = nullptr;
  int32_t offset = 0;  // that its address operand adds, or the place that it branches to
  uint32_t statement = 0;
  Flow flow = Flow::plain;
  bool is_counted = true;  // false for one that the decoder added
  bool is_guarded = false, guard_is_negated = false;
  Slot guard = 0;
  std::array<Slot, 14> operands{};  // as PTX lists them, so any results come first
};

// The file is empty if nvcc did not say.
struct SourceLine {
  std::string file;
  int number = 0;

  auto operator<=>(const SourceLine&) const = default;  // NOLINT(modernize-use-nullptr): it mistakes the implied 0
};

struct Program {
  struct Parameter {
    size_t offset, bytes;
  };
  struct Constant {
    Slot slot;
    int bytes;
    uint64_t value;
  };

  std::vector<Parameter> parameters;
  std::vector<Constant> constants;
  std::vector<Instruction> code;
  std::vector<std::string> statements;  // as they were written, for messages
  std::vector<SourceLine> lines;        // of each statement
  size_t slots = kSpecialSlots;
  size_t static_shared_bytes = 0, local_bytes = 0;  // of a block's __shared__ arrays, and of a thread's own
};

// What a file of PTX declares outside its kernels.
struct Declarations {
  std::map<int, std::string> files;      // the sources by their numbers, with -lineinfo
  std::set<std::string> dynamic_shared;  // the names of its `extern __shared__` arrays
};

// From KernelSource::text. Throws a Fault that names anything that the interpreter does not know.
Program decode(const std::string& text, const Declarations& declarations = {});

}  // namespace effnet::simulator::ptx
