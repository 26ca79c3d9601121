// Runs a launch: one block after another, and in a block each warp in turn, from one barrier to the next.
#pragma once

#include <span>

#include "effnet/tests/simulator/ptx/interpreter/program.h"
#include "effnet/tests/simulator/runtime/executor.h"

namespace effnet::simulator::ptx {

// Throws a Fault that quotes the instruction.
Footprint run(const Program& program, const Launch& launch, std::span<const std::byte> parameters);

}  // namespace effnet::simulator::ptx
