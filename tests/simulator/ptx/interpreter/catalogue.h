// The kernels that nvcc compiled for one architecture, from the files that compile.cmake describes.
#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "effnet/tests/simulator/ptx/interpreter/program.h"
#include "effnet/tests/simulator/runtime/executor.h"

namespace effnet::simulator::ptx {

struct KernelSource {
  std::string text;  // from its list of parameters to its closing brace
  KernelResources resources;
  Declarations declarations;
};

// The groups whose kernels are known: the product's and the tests'. A program with others says so before any launch.
std::vector<std::string>& ptx_groups();

// Their files that have been built, without the endings.
std::vector<std::filesystem::path> compiled_files(int architecture);

// By readable_name().
const std::map<std::string, KernelSource>& catalogue(int architecture);

// "fused::pool_forward_kernel", with any template arguments. It is the same in every compilation.
std::string readable_name(const std::string& symbol);

}  // namespace effnet::simulator::ptx
