#include "effnet/tests/simulator/ptx/interpreter/catalogue.h"

#include <cxxabi.h>

#include <cstdio>
#include <fstream>
#include <memory>

#include "effnet/tensor/io/files.h"

namespace effnet::simulator::ptx {
namespace {

// Of `.maxntid 256, 1, 1`, which is how PTX spells launch bounds.
int most_threads_of(const std::string& text) {
  const size_t at = text.find(".maxntid");
  int x = 1024, y = 1, z = 1;
  if (at != std::string::npos) std::sscanf(text.substr(at, 40).c_str(), ".maxntid %d, %d, %d", &x, &y, &z);
  return x * y * z;
}

// ptxas writes "Compiling entry function 'SYMBOL'", and later "Used 64 registers".
int registers_of(const std::string& symbol, const std::string& log) {
  const size_t at = log.find("Used ", log.find("'" + symbol + "'"));
  if (at == std::string::npos) throw Fault("ptxas did not give the registers of " + symbol);
  return std::stoi(log.substr(at + 5, 4));
}

// Of the lines `.file 1 "PATH"` and `.extern .shared .align 16 .b8 NAME[];`.
Declarations declarations_of(const std::string& ptx) {
  Declarations found;
  const auto for_each = [&](const char* start, const char* end, const auto& take) {
    for (size_t at = 0; (at = ptx.find(start, at + 1)) != std::string::npos;)
      take(ptx.substr(at, ptx.find(end, at) - at));
  };
  for_each(".file\t", "\"\n",
           [&](const std::string& line) { found.files[std::stoi(line.substr(6))] = line.substr(line.find('"') + 1); });
  for_each(".extern .shared", "[",
           [&](const std::string& line) { found.dynamic_shared.insert(line.substr(line.rfind(' ') + 1)); });
  return found;
}

void read_kernels(const std::string& file, std::map<std::string, KernelSource>& kernels) {
  constexpr std::string_view kEntry = ".entry ";
  const std::string ptx = read_file(file + ".ptx"), log = read_file(file + ".log");
  const Declarations declarations = declarations_of(ptx);
  const size_t end_of_code = ptx.find(".file\t");  // tables for debuggers follow
  for (size_t start = ptx.find(kEntry), next = 0; start != std::string::npos; start = next) {
    start += kEntry.size();
    next = ptx.find(kEntry, start);
    const size_t parameters = ptx.find('(', start), end = ptx.rfind('}', std::min(next, end_of_code)) + 1;
    const std::string symbol = ptx.substr(start, parameters - start), text = ptx.substr(parameters, end - parameters);
    const KernelSource source{text, {registers_of(symbol, log), most_threads_of(text)}, declarations};
    if (!kernels.emplace(readable_name(symbol), source).second)
      throw Fault("two kernels are called " + readable_name(symbol));
  }
}

}  // namespace

std::vector<std::string>& ptx_groups() {
  static auto& groups = *new std::vector<std::string>{"product", "tests"};
  return groups;
}

std::vector<std::filesystem::path> compiled_files(int architecture) {
  std::vector<std::filesystem::path> files;
  for (const std::string& group : ptx_groups()) {
    const auto folder = std::filesystem::path(EFFNET_PTX_FOLDER) / group / ("sm_" + std::to_string(architecture));
    std::ifstream list(folder / "files.txt");
    for (std::string name; std::getline(list, name);) {
      if (std::filesystem::exists(folder / (name + ".log"))) files.push_back(folder / name);
    }
  }
  return files;
}

const std::map<std::string, KernelSource>& catalogue(int architecture) {
  static auto& all = *new std::map<int, std::map<std::string, KernelSource>>;
  if (!all.contains(architecture)) {
    std::map<std::string, KernelSource> kernels;
    for (const std::filesystem::path& file : compiled_files(architecture)) read_kernels(file, kernels);
    all[architecture] = std::move(kernels);
  }
  return all[architecture];
}

std::string readable_name(const std::string& symbol) {
  const std::unique_ptr<char, void (*)(void*)> demangled(abi::__cxa_demangle(symbol.c_str(), nullptr, nullptr, nullptr),
                                                         std::free);
  std::string name = demangled ? demangled.get() : symbol;
  if (name.starts_with("void ")) name.erase(0, 5);
  for (const std::string_view noise : {"effnet::", "kernels::", "cuda::", "(anonymous namespace)::"}) {
    for (size_t at = 0; (at = name.find(noise, at)) != std::string::npos;) name.erase(at, noise.size());
  }
  // The parameters are the last brackets.
  size_t end = name.size();
  for (int depth = 0; name.ends_with(')') && (depth > 0 || end == name.size());) {
    const char letter = name[--end];
    depth += (letter == ')' ? 1 : 0) - (letter == '(' ? 1 : 0);
  }
  return name.substr(0, end);
}

}  // namespace effnet::simulator::ptx
