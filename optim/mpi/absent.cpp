// Stands in for MPI in a build without it.
#include "effnet/kernels/platform/error.h"
#include "effnet/optim/mpi/calls.h"

namespace effnet::mpi {
namespace {

[[noreturn]] void refuse() {
  throw Error(
      "a launcher has started several ranks, but this build left MPI out (EFFNET_MPI). Install Open MPI and build "
      "again, or start one process");
}

}  // namespace

bool is_built_in() { return false; }
Place start() { refuse(); }
void stop() { refuse(); }
void abort(int /*status*/) { refuse(); }
void sum(std::span<float> /*values*/) { refuse(); }
void sum(std::span<double> /*values*/) { refuse(); }
std::vector<std::string> gather(std::string_view /*bytes*/) { refuse(); }
void wait_asleep() { refuse(); }

}  // namespace effnet::mpi
