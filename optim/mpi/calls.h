// The calls to MPI that Ranks and ClusterJob make, all on the whole job. They are a plugin (kernels/platform/plugin.h).
// If one fails, MPI itself says why and ends the job.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace effnet::mpi {

struct Place {
  int rank = 0, size = 1;
  std::vector<int> neighbours;  // the ranks on this machine, this one included, in order
};

struct Calls {
  static constexpr const char* kName = "mpi";

  Place (*start)();
  void (*stop)();
  void (*abort)(int status);

  void (*sum_floats)(std::span<float> values);
  void (*sum_doubles)(std::span<double> values);
  std::vector<std::string> (*gather)(std::string_view bytes);
  void (*wait_asleep)();
};

}  // namespace effnet::mpi
