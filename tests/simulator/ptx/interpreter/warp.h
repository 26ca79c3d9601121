// The state of a block that is running, and of its warps.
#pragma once

#include <bit>
#include <type_traits>
#include <vector>

#include "effnet/tests/simulator/ptx/interpreter/program.h"
#include "effnet/tests/simulator/ptx/interpreter/shadow.h"
#include "effnet/tests/simulator/runtime/instructions.h"

namespace effnet::simulator::ptx {

// How a register holds a T.
template <class T>
using Held = std::conditional_t<(sizeof(T) < 4), std::conditional_t<std::is_signed_v<T>, int32_t, uint32_t>, T>;
template <class T>
using Values = std::array<Held<T>, kLanes>;

template <class Visit>
void for_each_lane(LaneMask lanes, const Visit& visit) {
  for (; lanes != 0; lanes &= lanes - 1) visit(std::countr_zero(lanes));
}

class Inspector;

struct Block {
  std::vector<std::byte> parameters, shared;  // shared memory begins at kSharedStart
  Shadow shared_shadow{Shadow::Space::shared};
  // These two last for the whole launch. The second sees only what comes before griddepcontrol.wait.
  Shadow global_shadow{Shadow::Space::global}, early_shadow{Shadow::Space::global};
  Stamp time = 0;
  uint64_t instructions = 0;
  Inspector* inspector = nullptr;

  Stamp tick() { return time += kTick; }
};

// Lanes that have taken the same branches.
struct Path {
  int next;  // instruction
  LaneMask lanes;
  bool waits = false;  // there, for the other lanes
};

// A cp.async that has not been waited for.
struct PendingCopy {
  uint32_t to;
  int group;
  std::array<std::byte, 16> bytes;
};

struct Warp {
  struct alignas(64) Register : WarpRegister {};

  Block* block;
  std::vector<Register> registers;
  std::vector<std::byte> local;  // each lane's memory in turn
  std::vector<Path> paths;
  LaneMask alive = 0, early = 0;  // early: those that have not yet waited for the previous kernel
  Viewpoint view;
  std::array<std::vector<PendingCopy>, kLanes> copies;
  std::array<int, kLanes> committed_groups;

  template <class T>
  Held<T>* values(Slot slot) {
    return reinterpret_cast<Held<T>*>(&registers[slot]);
  }

  template <class T>
  void set(Slot slot, const std::array<T, kLanes>& results, LaneMask lanes) {
    T* const to = values<T>(slot);
    if (lanes == kAllLanes) {
      for (int lane = 0; lane < kLanes; ++lane) to[lane] = results[lane];
    } else {
      for (int lane = 0; lane < kLanes; ++lane) to[lane] = (lanes >> lane & 1) != 0 ? results[lane] : to[lane];
    }
  }
};

}  // namespace effnet::simulator::ptx
