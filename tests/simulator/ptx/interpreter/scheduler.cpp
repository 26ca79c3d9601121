#include "effnet/tests/simulator/ptx/interpreter/scheduler.h"

#include <fmt/core.h>

#include <algorithm>

#include "effnet/tests/simulator/ptx/interpreter/inspector.h"
#include "effnet/tests/simulator/ptx/interpreter/warp.h"
#include "effnet/tests/simulator/runtime/memory.h"

namespace effnet::simulator::ptx {
namespace {

LaneMask lanes_that_pass(Warp& warp, const Instruction& instruction) {
  const uint32_t* const guard = warp.values<uint32_t>(instruction.guard);
  LaneMask lanes = 0;
  for (int lane = 0; lane < kLanes; ++lane) lanes |= (guard[lane] & 1) << lane;
  return instruction.guard_is_negated ? ~lanes : lanes;
}

// Lanes part at a branch. The path that is furthest behind goes first, so they meet again as soon as they can.
// Returns the index of the path to follow.
size_t choose_path(Warp& warp) {
  std::vector<Path>& paths = warp.paths;
  std::sort(paths.begin(), paths.end(), [](const Path& a, const Path& b) { return a.next < b.next; });
  for (size_t i = paths.size(); i-- > 1;) {
    if (paths[i].next != paths[i - 1].next) continue;
    paths[i - 1] = {paths[i].next, paths[i - 1].lanes | paths[i].lanes};
    paths.erase(paths.begin() + i);
  }
  const auto can_go = [&](const Path& path) { return !path.waits || path.lanes == warp.alive; };
  const auto chosen = std::find_if(paths.begin(), paths.end(), can_go);
  if (chosen == paths.end()) throw Fault("the lanes of a warp did not all reach the same warp operation or barrier");
  return chosen - paths.begin();
}

void end_lanes(Warp& warp, LaneMask lanes) {
  for_each_lane(lanes, [&](int lane) {
    if (!warp.copies[lane].empty()) throw Fault("a thread ends before its cp.async has been waited for");
  });
  warp.alive &= ~lanes;
}

// Follows a path until it parts, ends, waits or meets the next. Returns true if the warp has reached a barrier.
// `at` is kept at the instruction that is running.
bool follow_path(Warp& warp, size_t index, const Instruction* code, const Instruction*& at) {
  std::vector<Path>& paths = warp.paths;
  const LaneMask lanes = paths[index].lanes;
  const Instruction* const meeting = index + 1 < paths.size() ? code + paths[index + 1].next : nullptr;
  const auto leave = [&](std::initializer_list<Path> successors) {
    paths.erase(paths.begin() + index);
    std::copy_if(successors.begin(), successors.end(), std::back_inserter(paths),
                 [](const Path& path) { return path.lanes != 0; });
  };
  for (at = code + paths[index].next; at != meeting; ++at) {
    const Instruction& instruction = *at;
    const LaneMask active = instruction.is_guarded ? lanes & lanes_that_pass(warp, instruction) : lanes;
    const int here = static_cast<int>(at - code);
    const bool needs_all = instruction.flow == Flow::collective || instruction.flow == Flow::barrier;
    if (needs_all && active != 0 && active != warp.alive) {
      leave({{here, active, true}, {here + 1, lanes & ~active}});
      return false;
    }
    warp.block->instructions += instruction.is_counted ? 1 : 0;
    if (active == 0) continue;
    if (instruction.execute != nullptr) {
      instruction.execute(warp, instruction, active);
    } else if (instruction.flow == Flow::branch && active == warp.alive) {
      at = code + instruction.offset - 1;
    } else {
      if (instruction.flow == Flow::exit) end_lanes(warp, active);
      const int target = instruction.flow == Flow::branch ? instruction.offset : here + 1;
      leave({{target, active & warp.alive}, {here + 1, lanes & ~active}});
      return instruction.flow == Flow::barrier;
    }
  }
  paths[index] = {static_cast<int>(at - code), lanes};
  return false;
}

class Scheduler {
 public:
  Footprint run(const Program& program, const Launch& launch, std::span<const std::byte> parameters) {
    program_ = &program;
    warps_ = std::span(all_warps_).first((launch.thread_count() + kLanes - 1) / kLanes);
    block_.parameters.assign(parameters.begin(), parameters.end());
    block_.instructions = 0;
    block_.inspector = Inspector::current();
    block_.global_shadow.clear();
    block_.early_shadow.clear();
    for (size_t i = 0; i < warps_.size(); ++i) prepare_warp(static_cast<int>(i), launch);

    bool has_waited = false;
    for (uint64_t number = 0; number < launch.block_count(); ++number) {
      start_block(launch, number);
      while (run_to_barrier()) {
      }
      has_waited |= warps_[0].early != kAllLanes;
    }
    if (!has_waited) throw Fault("begin_dependent_work() is missing");
    if (block_.inspector != nullptr) block_.inspector->instructions += block_.instructions;
    return {block_.global_shadow.accesses(), block_.early_shadow.accesses(), block_.instructions};
  }

 private:
  static void fill(Warp& warp, Slot first, dim3 value) {
    for (const unsigned coordinate : {value.x, value.y, value.z}) warp.registers[first++].fill(coordinate);
  }

  // Sets what all blocks have in common.
  void prepare_warp(int number, const Launch& launch) {
    Warp& warp = warps_[number];
    warp.block = &block_;
    warp.registers.resize(std::max(warp.registers.size(), program_->slots));
    for (const auto& [slot, bytes, value] : program_->constants) {
      bytes == 8 ? void(std::fill_n(warp.values<uint64_t>(slot), kLanes, value)) : warp.registers[slot].fill(value);
    }
    fill(warp, kBlockSize, launch.threads);
    fill(warp, kGridSize, launch.grid);
    for (int lane = 0; lane < kLanes; ++lane) {
      const dim3 index = place_in(launch.threads, kLanes * number + lane);
      Slot slot = kThreadIndex;
      for (const unsigned coordinate : {index.x, index.y, index.z}) warp.registers[slot++][lane] = coordinate;
      warp.copies[lane].clear();
    }
  }

  void start_block(const Launch& launch, uint64_t number) {
    if (block_.inspector != nullptr) block_.inspector->start_block(*program_, number);
    block_.shared.assign(program_->static_shared_bytes + launch.shared_bytes, std::byte{kPoison});
    block_.shared_shadow.clear();
    const Stamp start = block_.tick();
    for (int i = 0; i < std::ssize(warps_); ++i) {
      Warp& warp = warps_[i];
      fill(warp, kBlockIndex, place_in(launch.grid, number));
      warp.alive = kAllLanes >> std::max(0, kLanes * (i + 1) - launch.thread_count());
      warp.early = launch.architecture >= 90 ? kAllLanes : 0;
      warp.local.assign(kLanes * program_->local_bytes, std::byte{kPoison});
      warp.paths = {{0, warp.alive}};
      warp.view = {.block_start = start, .warp = static_cast<Stamp>(kLanes * i)};
      warp.committed_groups.fill(0);
    }
  }

  // Returns false once all warps have ended. Those that have ended count as having arrived, as they do on a card.
  bool run_to_barrier() {
    const Stamp opened = block_.tick();
    const Instruction *barrier = nullptr, *at = nullptr;
    for (Warp& warp : warps_) {
      warp.view.barrier = warp.view.warp_sync = opened;
      try {
        while (warp.alive != 0 && !follow_path(warp, choose_path(warp), program_->code.data(), at)) {
        }
        if (warp.alive == 0) continue;
        if (barrier != nullptr && at != barrier) throw Fault("the warps of a block wait at different barriers");
        barrier = at;
      } catch (const Fault& fault) {
        if (block_.inspector != nullptr) block_.inspector->note_fault(fault.what(), at->statement);
        throw Fault(fmt::format("{}, at `{}` in warp {}", fault.what(), program_->statements[at->statement],
                                &warp - warps_.data()));
      }
    }
    return barrier != nullptr;
  }

  const Program* program_ = nullptr;
  Block block_;
  std::array<Warp, 32> all_warps_;
  std::span<Warp> warps_;
};

}  // namespace

Footprint run(const Program& program, const Launch& launch, std::span<const std::byte> parameters) {
  static Scheduler& scheduler = *new Scheduler;  // it keeps its memory for the next launch
  return scheduler.run(program, launch, parameters);
}

}  // namespace effnet::simulator::ptx
