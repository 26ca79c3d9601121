// The processes of one job, as mpirun or srun starts them. Each is a "rank", numbered from 0.
//
//   const ClusterJob job;  // once, in main()
//   std::vector<double> total{mine};
//   job.ranks().sum(total);
//
// Without a launcher there is one rank, MPI is not started, and every call below returns at once.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace effnet {

// A cheap handle. By default it is this process on its own.
class Ranks {
 public:
  int rank() const { return rank_; }
  int size() const { return size_; }
  bool is_first() const { return rank_ == 0; }

  // Among the job's ranks on this machine.
  int local_rank() const { return local_rank_; }
  int local_size() const { return local_size_; }
  // This rank's share of the cores; 0 where no share is needed, or OMP_NUM_THREADS has set it.
  int threads() const { return threads_; }
  // For work that this rank does without the others. It keeps its place on the machine.
  Ranks alone() const;

  // ---- All ranks make these calls in the same order, and all get the result. ----

  void sum(std::span<float> values) const;  // in place
  void sum(std::span<double> values) const;
  bool any(bool condition) const;
  std::string broadcast(std::string_view bytes) const;            // rank 0's
  std::vector<std::string> gather(std::string_view bytes) const;  // of any lengths, in the order of the ranks
  int first_to_differ(std::string_view bytes) const;              // from rank 0's, by their hashes; 0 if none does
  // The others keep a core busy while they wait. This one sleeps, for waits that may be long.
  void wait_for_all() const;

 private:
  friend class ClusterJob;

  int rank_ = 0, size_ = 1, local_rank_ = 0, local_size_ = 1, threads_ = 0;
};

// Starts MPI if a launcher has started several of this program. That works once in the life of a process.
class ClusterJob {
 public:
  ClusterJob();
  // Waits for all ranks, so a rank that has failed must abort() instead.
  ~ClusterJob();
  ClusterJob(const ClusterJob&) = delete;
  ClusterJob& operator=(const ClusterJob&) = delete;

  const Ranks& ranks() const { return ranks_; }
  // Ends all ranks with this exit status. A process on its own just returns.
  void abort(int status) const;

  // Whether this build has MPI (the CMake option EFFNET_MPI).
  static bool is_supported();

 private:
  Ranks ranks_;
};

}  // namespace effnet
