// What the work has cost, as far as that can be counted. With EFFNET_COUNTS=FILE it is written when the program ends.
#include <cstdlib>
#include <fstream>
#include <iostream>
#include <nlohmann/json.hpp>

#include "effnet/tests/simulator/runtime/machine.h"

namespace effnet::simulator {
namespace {

struct Cost {
  uint64_t bytes = 0, instructions = 0, launches = 0;

  void add(const Cost& more) {
    *this = {bytes + more.bytes, instructions + more.instructions, launches + more.launches};
  }
};
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Cost, bytes, instructions, launches)

// By the kernel or the call. Names are looked up last, since that is slow on the shim.
auto& costs() {
  static auto& instance = *new std::map<std::pair<const void*, const char*>, Cost>;
  return instance;
}

struct CountsFile {
  ~CountsFile() {
    const char* path = std::getenv("EFFNET_COUNTS");
    if (path == nullptr || (std::ofstream(path) << work_as_json() << std::endl)) return;
    std::cerr << "cannot write " << path << ", which EFFNET_COUNTS names\n";
    std::_Exit(1);
  }
} const counts_file;

}  // namespace

// Each byte counts once if it is read and once if it is written, as if a cache served all repeats within a launch.
void count(const Work& work, const Footprint& footprint) {
  if (work.kind == Work::Kind::other) return;
  costs()[{work.kernel, work.call}].add({footprint.all.read.bytes() + footprint.all.written.bytes(),
                                         footprint.instructions, work.kind == Work::Kind::copy ? 0U : 1U});
}

std::string work_as_json() {
  Cost all;
  std::map<std::string, Cost> by_name;
  for (const auto& [key, cost] : costs()) {
    all.add(cost);
    by_name[Work{.call = key.second, .kernel = key.first}.name()].add(cost);
  }
  nlohmann::json json = all;
  json["card"] = machine().cards[0].model.name;
  json["kernels"] = by_name;
  return json.dump(2);
}

Counts counts() { return machine().counts; }

Counts Counts::operator-(const Counts& before) const {
  Counts difference = *this;
  for (const auto field :
       {&Counts::launches, &Counts::overlapped_launches, &Counts::cublas_calls, &Counts::cudnn_calls,
        &Counts::allocations, &Counts::host_waits, &Counts::captures, &Counts::copies, &Counts::uploaded_bytes}) {
    difference.*field -= before.*field;
  }
  return difference;
}

}  // namespace effnet::simulator
