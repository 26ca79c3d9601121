#include "effnet/optim/ranks.h"

#include <fmt/core.h>

#include <algorithm>
#include <cstdlib>

#include "effnet/kernels/platform/affinity.h"
#include "effnet/kernels/platform/error.h"
#include "effnet/kernels/platform/plugin.h"
#include "effnet/kernels/platform/system.h"
#include "effnet/optim/mpi/calls.h"

namespace effnet {
namespace {

const mpi::Calls& mpi_calls() { return plugin<mpi::Calls>(); }

bool is_set(const char* variable) { return std::getenv(variable) != nullptr; }

// By Open MPI's mpirun, by a launcher that speaks PMI, or by srun. SLURM_NTASKS would not do: a batch script has it
// too.
int launched_processes() {
  for (const char* variable : {"OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS"}) {
    if (const char* value = std::getenv(variable)) return static_cast<int>(std::strtol(value, nullptr, 10));
  }
  return 1;
}

// Unless told otherwise, mpirun ties each of two ranks to a single core, which suits programs without threads.
bool is_bound_by_default() {
  const auto choices = {"OMPI_MCA_hwloc_base_binding_policy", "OMPI_MCA_rmaps_base_mapping_policy",
                        "OMPI_MCA_hwloc_base_cpu_list",       "OMPI_MCA_hwloc_base_cpu_set",
                        "OMPI_MCA_rmaps_rank_file_path",      "OMPI_MCA_orte_rankfile"};
  return is_set("OMPI_MCA_orte_bound_at_launch") && std::ranges::none_of(choices, is_set);
}

// The cores that this rank may use, divided by the ranks that may use them too.
int share_of_cores(const Ranks& ranks, const std::vector<int>& neighbours) {
  std::string mine;  // a letter for each core of the machine
  for (const int core : allowed_cores()) mine.append(core - mine.size(), '-').push_back('x');
  const std::vector<std::string> all = ranks.gather(mine);
  const auto sharing = std::ranges::count_if(neighbours, [&](int rank) {
    for (size_t core = 0; core < std::min(mine.size(), all[rank].size()); ++core) {
      if (mine[core] == 'x' && all[rank][core] == 'x') return true;
    }
    return all[rank] == mine;
  });
  return std::max(1, available_cores() / static_cast<int>(sharing));
}

}  // namespace

Ranks Ranks::alone() const {
  Ranks one = *this;
  one.rank_ = 0;
  one.size_ = 1;
  return one;
}

void Ranks::sum(std::span<float> values) const {
  if (size_ > 1) mpi_calls().sum_floats(values);
}

void Ranks::sum(std::span<double> values) const {
  if (size_ > 1) mpi_calls().sum_doubles(values);
}

bool Ranks::any(bool condition) const {
  float count = condition ? 1 : 0;
  sum({&count, 1});
  return count > 0;
}

std::string Ranks::broadcast(std::string_view bytes) const { return gather(is_first() ? bytes : "")[0]; }

std::vector<std::string> Ranks::gather(std::string_view bytes) const {
  return size_ > 1 ? mpi_calls().gather(bytes) : std::vector{std::string(bytes)};
}

int Ranks::first_to_differ(std::string_view bytes) const {
  const std::vector<std::string> hashes = gather(std::to_string(std::hash<std::string_view>()(bytes)));
  for (int rank = 1; rank < size_; ++rank) {
    if (hashes[rank] != hashes[0]) return rank;
  }
  return 0;
}

void Ranks::wait_for_all() const {
  if (size_ > 1) mpi_calls().wait_asleep();
}

ClusterJob::ClusterJob() {
  const int launched = launched_processes();
  if (launched <= 1) return;
  if (!is_supported()) {
    throw Error(
        "a launcher has started several ranks, but this build left MPI out (EFFNET_MPI). Install Open MPI and build "
        "again, or start one process");
  }
  const mpi::Place place = mpi_calls().start();
  if (place.size != launched) {
    mpi_calls().stop();
    throw Error(fmt::format(
        "the launcher has started {} processes, but MPI connects {}. Use Open MPI's mpirun, or srun --mpi=pmix",
        launched, place.size));
  }
  ranks_.rank_ = place.rank;
  ranks_.size_ = place.size;
  ranks_.local_rank_ = static_cast<int>(std::ranges::find(place.neighbours, place.rank) - place.neighbours.begin());
  ranks_.local_size_ = static_cast<int>(place.neighbours.size());
  if (is_bound_by_default()) adopt_cores_of_parent();
  const int share = share_of_cores(ranks_, place.neighbours);
  ranks_.threads_ = is_set("OMP_NUM_THREADS") ? 0 : share;
}

ClusterJob::~ClusterJob() {
  ranks_.wait_for_all();
  if (ranks_.size() > 1) mpi_calls().stop();
}

void ClusterJob::abort(int status) const {
  if (ranks_.size() > 1) mpi_calls().abort(status);
}

#ifdef EFFNET_HAS_MPI
bool ClusterJob::is_supported() { return true; }
#else
bool ClusterJob::is_supported() { return false; }
#endif

}  // namespace effnet
