// The table of opcodes. An opcode is known only with all its modifiers, so that none can be ignored by mistake.
#pragma once

#include <string>
#include <tuple>
#include <unordered_map>
#include <vector>

#include "effnet/tests/simulator/ptx/interpreter/warp.h"

namespace effnet::simulator::ptx {

struct Operation {
  Execute execute;
  std::vector<int> bytes;  // of each operand's register: 4 or 8
  int results = 0;
  bool is_signed = false;  // a result that goes to a wider register keeps its sign
  Flow flow = Flow::plain;
};

using Operations = std::unordered_map<std::string, Operation>;

void add_arithmetic(Operations& table);
void add_conversions(Operations& table);
void add_memory_accesses(Operations& table);
void add_collectives(Operations& table);

inline void require_whole_warp(LaneMask lanes) {
  if (lanes != kAllLanes) throw Fault("a matrix instruction needs all 32 lanes");
}

template <class Result, class... Arguments, class Function>
Operation lanewise_as(Result (Function::* /*call*/)(Arguments...) const) {
  constexpr auto execute = [](Warp& warp, const Instruction& instruction, LaneMask lanes) {
    [&]<size_t... kIndex>(std::index_sequence<kIndex...>) {
      const std::tuple inputs{warp.values<Arguments>(instruction.operands[1 + kIndex])...};
      Values<Result> results;
      for (int lane = 0; lane < kLanes; ++lane)
        results[lane] = Function()(static_cast<Arguments>(std::get<kIndex>(inputs)[lane])...);
      warp.set(instruction.operands[0], results, lanes);
    }
    (std::index_sequence_for<Arguments...>());
  };
  return {execute,
          {sizeof(Held<Result>), sizeof(Held<Arguments>)...},
          1,
          std::is_signed_v<Result> && std::is_integral_v<Result>};
}

// An operation in which each lane calls `function` on its own operands. Idle lanes do too, on whatever their registers
// hold, so that the loop becomes a few vector instructions: the function must not trap.
template <class Function>
Operation lanewise(Function /*function*/) {
  return lanewise_as(&Function::operator());
}

// Calls visit(a value of the type, its name in PTX).
template <class Visit>
void for_each_integer(const Visit& visit) {
  using namespace std::string_literals;
  visit(int16_t{}, ".s16"s), visit(int32_t{}, ".s32"s), visit(int64_t{}, ".s64"s);
  visit(uint16_t{}, ".u16"s), visit(uint32_t{}, ".u32"s), visit(uint64_t{}, ".u64"s);
}

template <class Visit>
void for_each_float(const Visit& visit) {
  visit(float{}, std::string(".f32")), visit(double{}, std::string(".f64"));
}

}  // namespace effnet::simulator::ptx
