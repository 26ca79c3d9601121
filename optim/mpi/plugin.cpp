#include <mpi.h>

#include <chrono>
#include <climits>
#include <numeric>
#include <thread>

#include "effnet/kernels/platform/error.h"
#include "effnet/optim/mpi/calls.h"

namespace effnet::mpi {
namespace {

// MPI counts in ints.
int as_count(size_t count) {
  if (count > INT_MAX)
    throw Error("a message between ranks has " + std::to_string(count) + " elements, too many for MPI");
  return static_cast<int>(count);
}

int size_of_group(MPI_Comm group) {
  int size = 0;
  MPI_Comm_size(group, &size);
  return size;
}

// One number from each rank of the group.
std::vector<int> gather_numbers(int number, MPI_Comm group) {
  std::vector<int> numbers(size_of_group(group));
  MPI_Allgather(&number, 1, MPI_INT, numbers.data(), 1, MPI_INT, group);
  return numbers;
}

Place start() {
  int provided = 0;
  MPI_Init_thread(nullptr, nullptr, MPI_THREAD_FUNNELED, &provided);  // there are threads, but only this one calls MPI
  Place place{.size = size_of_group(MPI_COMM_WORLD)};
  MPI_Comm_rank(MPI_COMM_WORLD, &place.rank);
  MPI_Comm machine = MPI_COMM_NULL;
  MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, place.rank, MPI_INFO_NULL, &machine);
  place.neighbours = gather_numbers(place.rank, machine);
  MPI_Comm_free(&machine);
  return place;
}

void stop() { MPI_Finalize(); }
void abort(int status) { MPI_Abort(MPI_COMM_WORLD, status); }

void sum_floats(std::span<float> values) {
  MPI_Allreduce(MPI_IN_PLACE, values.data(), as_count(values.size()), MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
}

void sum_doubles(std::span<double> values) {
  MPI_Allreduce(MPI_IN_PLACE, values.data(), as_count(values.size()), MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
}

std::vector<std::string> gather(std::string_view bytes) {
  const int length = as_count(bytes.size());
  const std::vector<int> lengths = gather_numbers(length, MPI_COMM_WORLD);
  std::string all(as_count(std::accumulate(lengths.begin(), lengths.end(), size_t{0})), '\0');
  std::vector<int> starts(lengths.size());
  std::exclusive_scan(lengths.begin(), lengths.end(), starts.begin(), 0);
  MPI_Allgatherv(bytes.data(), length, MPI_CHAR, all.data(), lengths.data(), starts.data(), MPI_CHAR, MPI_COMM_WORLD);
  std::vector<std::string> parts(lengths.size());
  for (size_t rank = 0; rank < parts.size(); ++rank) parts[rank] = all.substr(starts[rank], lengths[rank]);
  return parts;
}

void wait_asleep() {
  MPI_Request barrier = MPI_REQUEST_NULL;
  MPI_Ibarrier(MPI_COMM_WORLD, &barrier);
  for (int passed = 0; MPI_Test(&barrier, &passed, MPI_STATUS_IGNORE), passed == 0;) {
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
}

}  // namespace

extern "C" const Calls effnet_plugin{start, stop, abort, sum_floats, sum_doubles, gather, wait_asleep};

}  // namespace effnet::mpi
