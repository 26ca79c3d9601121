// Reduces each column of a tall matrix to one total, without atomics, so that the order of a sum is fixed.
//
// A block takes a few neighbouring columns, for coalesced loads, and a chunk of the rows. A thread sums a short run of
// them in fp32, and a tree in shared memory joins the runs in fp64. If there are several chunks, the same kernel runs
// again on their totals.
//
// A job says what the matrix holds and what becomes of the totals:
//
//   Total                   starts empty, and has +=
//   kRun                    the rows that a thread should take
//   partial(column, rows)   the Total of those rows
//   finish(column, total)
#pragma once

#include <algorithm>

#include "effnet/kernels/cuda/plain/views.cuh"
#include "effnet/kernels/plain.h"

namespace effnet::kernels::cuda::plain {

// Never empty.
struct Rows {
  int64_t first, end;
  int step;
};

// Calls use(row, fetch(row)) for each, with the loads of several rows in flight at once.
template <class Fetch, class Use>
EFFNET_DEVICE void for_each_row(Rows rows, const Fetch& fetch, const Use& use) {
  constexpr int kAtOnce = 4;
#pragma unroll 1
  for (int64_t first = rows.first; first < rows.end; first += kAtOnce * rows.step) {
    decltype(fetch(first)) fetched[kAtOnce];
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i)
      fetched[i] = fetch(first + i * rows.step < rows.end ? first + i * rows.step : first);
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i) {
      if (first + i * rows.step < rows.end) use(first + i * rows.step, fetched[i]);
    }
  }
}

template <int kCount>
struct Sums {
  double value[kCount] = {};

  EFFNET_DEVICE void operator+=(const Sums& other) {
#pragma unroll
    for (int i = 0; i < kCount; ++i) value[i] += other.value[i];
  }
};

struct Columns {
  int64_t columns, rows;
  int64_t adjacent;  // how many columns in a row lie side by side in memory
};

struct ColumnPlan {
  int64_t columns, rows, chunk_rows;
  int block_columns;  // a power of two
  dim3 grid;          // columns by chunks
};

inline ColumnPlan plan_columns(const Columns& matrix, int run, int max_chunks) {
  int lanes = kThreads;  // the threads that share a column
  while (lanes > 1 && (kThreads / lanes < std::min<int64_t>(matrix.adjacent, kWarpLanes) || 2 * lanes > matrix.rows)) {
    lanes /= 2;
  }
  constexpr int64_t kEnoughThreads = 1 << 18;  // to fill any card; sharing columns beyond that only adds barriers
  while (lanes > 1 && matrix.adjacent >= kWarpLanes && matrix.columns * lanes > kEnoughThreads) lanes /= 2;
  const int64_t chunk_rows = std::max<int64_t>(int64_t{lanes} * run, ceil_div<int64_t>(matrix.rows, max_chunks));
  const int block_columns = kThreads / lanes;
  const dim3 grid(ceil_div<int64_t>(matrix.columns, block_columns), ceil_div(matrix.rows, chunk_rows));
  return {matrix.columns, matrix.rows, chunk_rows, block_columns, grid};
}

// Writes parts[chunk][column], or finishes the job if there is one chunk.
template <class Job>
__global__ void __launch_bounds__(kThreads) reduce_chunk(Job job, ColumnPlan plan, typename Job::Total* parts) {
  using Total = typename Job::Total;
  const int thread = threadIdx.x, lanes = kThreads / plan.block_columns, lane = thread / plan.block_columns;
  const int64_t column = int64_t{blockIdx.x} * plan.block_columns + thread % plan.block_columns;
  const int64_t first_row = blockIdx.y * plan.chunk_rows;
  const Rows rows{first_row + lane, min(first_row + plan.chunk_rows, plan.rows), lanes};
  begin_dependent_work();

  Total total;
  if (column < plan.columns && rows.first < rows.end) total = job.partial(column, rows);
  Total* const tree = shared_array<Total>();
  for (int half = lanes / 2; half > 0; half /= 2) {
    if (lane >= half && lane < 2 * half) tree[thread] = total;
    sync_block();
    if (lane < half) total += tree[thread + half * plan.block_columns];
  }
  if (lane != 0 || column >= plan.columns) return;
  if (gridDim.y == 1) {
    job.finish(column, total);
  } else {
    parts[blockIdx.y * plan.columns + column] = total;
  }
}

template <class Job>
struct JoinChunks {
  using Total = typename Job::Total;
  Job job;
  const Total* parts;
  int64_t columns;

  EFFNET_DEVICE Total partial(int64_t column, Rows rows) const {
    Total total;
#pragma unroll(sizeof(Total) <= 64 ? 4 : 1)  // four larger ones would not fit in the registers
    for (int64_t row = rows.first; row < rows.end; row += rows.step) total += parts[row * columns + column];
    return total;
  }
  EFFNET_DEVICE void finish(int64_t column, const Total& total) const { job.finish(column, total); }
};

// Takes from the card's scratch memory, which the caller has reset.
template <class Job>
void reduce_columns(Gpu& gpu, const Job& job, const Columns& matrix) {
  using Total = typename Job::Total;
  constexpr int kMaxChunks = 1024, kTreeBytes = kThreads * sizeof(Total);
  const ColumnPlan plan = plan_columns(matrix, gpu.forced_variant < 0 ? Job::kRun : 1, kMaxChunks);
  const int chunks = plan.grid.y;
  Total* const parts = chunks > 1 ? gpu.scratch.take<Total>(chunks * matrix.columns) : nullptr;
  gpu.launch(reduce_chunk<Job>, plan.grid, kThreads, kTreeBytes, job, plan, parts);
  if (chunks == 1) return;
  const ColumnPlan join = plan_columns({matrix.columns, chunks, std::min<int64_t>(matrix.columns, 4)}, 1, 1);
  gpu.launch(reduce_chunk<JoinChunks<Job>>, join.grid, kThreads, kTreeBytes,
             JoinChunks<Job>{job, parts, matrix.columns}, join, nullptr);
}

// Like CudaPlainKernels::reduce() with a sum, but leaves what was taken from the scratch memory alone.
void sum_columns(Gpu& gpu, const Reduce& args);

}  // namespace effnet::kernels::cuda::plain
