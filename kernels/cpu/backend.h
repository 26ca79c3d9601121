// The CPU back end. Its kernels are written once, in simd/, and compiled for several instruction sets.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "effnet/kernels/backend.h"

namespace effnet::kernels::cpu {

// The instruction sets that this build has and this processor runs, best first: "AVX3" (AVX-512), "AVX2", "NEON"...
std::vector<std::string> instruction_sets();

// open_cpu_backend() takes the best one.
std::unique_ptr<Backend> open_backend(const std::string& instruction_set);

// Operations a second on all threads, in a loop of nothing but multiply-adds: the roof that benchmarks compare with.
double measure_peak_flops(const std::string& instruction_set);

}  // namespace effnet::kernels::cpu
