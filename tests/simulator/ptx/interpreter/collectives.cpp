// What the lanes of a warp do together, and how a kernel waits for others.
#include "effnet/tests/simulator/ptx/interpreter/operations.h"

namespace effnet::simulator::ptx {
namespace {

void require_all_as_members(Warp& warp, Slot members) {
  if (warp.values<uint32_t>(members)[std::countr_zero(warp.alive)] == kAllLanes) return;
  throw Fault("the interpreter knows warp operations only for all lanes");
}

enum class Shuffle : uint8_t { up, down, butterfly, index };

// The operands are the result, whether its source was in range, the value, the lane or distance, the range, and the
// lanes that take part.
template <Shuffle kMode>
void shuffle(Warp& warp, const Instruction& instruction, LaneMask lanes) {
  const auto& operands = instruction.operands;
  require_all_as_members(warp, operands[5]);
  Values<uint32_t> results, in_range;
  LaneMask sources = 0;
  for (int lane = 0; lane < kLanes; ++lane) {
    const int by = warp.values<int32_t>(operands[3])[lane] & 31, range = warp.values<int32_t>(operands[4])[lane];
    const int segment = range >> 8 & 31, first = lane & segment, limit = first | (range & 31 & ~segment);
    const int wanted = std::array{lane - by, lane + by, lane ^ by, first | (by & ~segment)}[static_cast<int>(kMode)];
    in_range[lane] = (kMode == Shuffle::up ? wanted >= limit : wanted <= limit) ? 1 : 0;
    const int source = in_range[lane] != 0 ? wanted : lane;
    results[lane] = warp.values<uint32_t>(operands[2])[source];
    sources |= (lanes >> lane & 1) << source;
  }
  if ((sources & ~lanes) != 0) throw Fault("a shuffle reads a lane that has ended");
  warp.set(operands[0], results, lanes);
  warp.set(operands[1], in_range, lanes);
}

// The operands are four results, 2 kDepth of a, kDepth of b, and the four that are added.
template <Half kHalf, int kDepth = 2>
void multiply(Warp& warp, const Instruction& instruction, LaneMask lanes) {
  require_whole_warp(lanes);
  const auto at = [&](int operand) -> const WarpRegister& { return warp.registers[instruction.operands[operand]]; };
  constexpr int kB = 4 + 2 * kDepth, kC = kB + kDepth;
  std::array d{at(kC), at(kC + 1), at(kC + 2), at(kC + 3)};
  multiply_matrices<kHalf, kDepth>({at(4), at(5), at(6), at(7)}, {at(kB), at(kB + 1)}, d);
  for (int i = 0; i < 4; ++i) warp.set(instruction.operands[i], d[i], kAllLanes);
}

void transpose(Warp& warp, const Instruction& instruction, LaneMask lanes) {
  require_whole_warp(lanes);
  warp.set(instruction.operands[0], transposed(warp.registers[instruction.operands[1]]), kAllLanes);
}

// Of all warp operations, the manual promises only of this one that it orders the lanes' accesses to memory.
void sync_warp(Warp& warp, const Instruction& instruction, LaneMask /*lanes*/) {
  require_all_as_members(warp, instruction.operands[0]);
  warp.view.warp_sync = warp.block->tick();
}

void wait_for_previous_kernel(Warp& warp, const Instruction& /*instruction*/, LaneMask lanes) { warp.early &= ~lanes; }

// Otherwise the next kernel could overlap the previous one too.
void let_next_kernel_start(Warp& warp, const Instruction& /*instruction*/, LaneMask lanes) {
  if ((warp.early & lanes) != 0) throw Fault("the next kernel may start before the previous one has ended");
}

}  // namespace

void add_collectives(Operations& table) {
  const auto collective = [](Execute execute, int operands, int results) {
    return Operation{execute, std::vector(operands, 4), results, false, Flow::collective};
  };
  table["shfl.sync.up.b32"] = collective(shuffle<Shuffle::up>, 6, 2);
  table["shfl.sync.down.b32"] = collective(shuffle<Shuffle::down>, 6, 2);
  table["shfl.sync.bfly.b32"] = collective(shuffle<Shuffle::butterfly>, 6, 2);
  table["shfl.sync.idx.b32"] = collective(shuffle<Shuffle::index>, 6, 2);
  table["mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32"] = collective(multiply<Half::bf16>, 14, 4);
  table["mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32"] = collective(multiply<Half::f16>, 14, 4);
  table["mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32"] = collective(multiply<Half::f16, 1>, 11, 4);
  table["movmatrix.sync.aligned.m8n8.trans.b16"] = collective(transpose, 2, 1);
  table["bar.warp.sync"] = collective(sync_warp, 1, 0);
  table["bar.sync"] = {.bytes = {4}, .flow = Flow::barrier};
  table["griddepcontrol.wait"] = {wait_for_previous_kernel};
  table["griddepcontrol.launch_dependents"] = {let_next_kernel_start};
}

}  // namespace effnet::simulator::ptx
