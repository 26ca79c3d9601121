// Adds up the parts of a weight gradient, or of any other array of sums.
//
//   total[i] (+)= sum over p of parts[p][i]
//
// Threads: `lanes` of them share four columns. Each adds every lanes-th part, and then a tree joins them. A launch
//   gives a range of its blocks to each of several reductions.
// Bytes: the parts, once, mostly from L2.
#include <algorithm>

#include "effnet/kernels/cuda/fused/fused.h"
#include "effnet/kernels/cuda/fused/sums.h"
#include "effnet/kernels/cuda/fused/values.cuh"

namespace effnet::kernels::cuda::fused {
namespace {

constexpr int kReductionThreads = 256;
constexpr int kReductionBatch = 4;  // loads in flight
constexpr int kMostReductions = 3;  // the convolutions of an MBConv block

struct PlannedReduction : Reduction {
  int lanes = 0, first_block = 0;
};

struct ReductionLaunch {
  PlannedReduction jobs[kMostReductions];
  int count = 0, blocks = 0;

  bool can_take(const Reduction& next) const {
    return count < kMostReductions &&
           std::none_of(jobs, jobs + count, [&](const Reduction& job) { return job.total == next.total; });
  }

  void take(const Reduction& next) {
    int lanes = 1;
    while (lanes < kReductionThreads / 2 && lanes * kReductionBatch < next.parts.count) lanes *= 2;
    jobs[count++] = {next, lanes, blocks};
    blocks += ceil_div(next.length / 4, kReductionThreads / lanes);
  }

  // An index that is known only at run time would move the array to local memory.
  EFFNET_DEVICE PlannedReduction job_of(int block) const {
    PlannedReduction job = jobs[0];
#pragma unroll
    for (int i = 1; i < kMostReductions; ++i) {
      if (i < count && block >= jobs[i].first_block) job = jobs[i];
    }
    return job;
  }
};

// Four values from place i of a tiled part are two neighbouring columns of two rows that are eight apart.
EFFNET_DEVICE void add_to_matrix(float* matrix, const TiledMatrix& shape, int i, const Four& sum) {
  const int tile = i / 256, tiles_across = ceil_div(shape.columns, 16), half = i / 128 % 2, lane = i / 4 % kWarpLanes;
  const int row = tile / tiles_across * 16 + lane / 4, column = tile % tiles_across * 16 + 8 * half + lane % 4 * 2;
  if (column >= shape.columns) return;
  const int count = row + 8 < shape.rows ? 4 : 2;
  const auto place = [&](int k) {
    return (row + k / 2 * 8) * shape.row_stride + (column + k % 2) * shape.column_stride;
  };
  Four before = {};
#pragma unroll
  for (int k = 0; k < 4; ++k) {
    if (k < count) before[k] = matrix[place(k)];
  }
#pragma unroll
  for (int k = 0; k < 4; ++k) {
    if (k < count) matrix[place(k)] = before[k] + sum[k];
  }
}

__global__ void __launch_bounds__(kReductionThreads) reduce_parts_kernel(ReductionLaunch launch) {
  const PlannedReduction job = launch.job_of(blockIdx.x);
  const int lanes = job.lanes, columns = kReductionThreads / lanes, lane = threadIdx.x / columns;
  const int i = 4 * ((blockIdx.x - job.first_block) * columns + threadIdx.x % columns);
  begin_dependent_work();

  Four sum = {};
  for (int first = lane; first < job.parts.count && i < job.length; first += kReductionBatch * lanes) {
    Four loaded[kReductionBatch] = {};
#pragma unroll
    for (int j = 0; j < kReductionBatch; ++j) {
      const int part = first + j * lanes;
      if (part < job.parts.count) loaded[j] = read<Four>(job.parts.data + int64_t{part} * job.parts.stride + i);
    }
#pragma unroll
    for (const Four& part : loaded) sum += part;
  }

  Four* const tree = shared_array<Four>();
  for (int half = lanes / 2; half > 0; half /= 2) {
    if (lane >= half && lane < 2 * half) tree[threadIdx.x] = sum;
    sync_block();
    if (lane < half) sum += tree[threadIdx.x + half * columns];
  }

  if (lane != 0 || i >= job.length) return;
  if (job.tiled.rows > 0) {
    add_to_matrix(job.total, job.tiled, i, sum);
  } else {
    if (job.accumulates) sum += read<Four>(job.total + i);
    write(job.total + i, sum);
  }
}

}  // namespace

void reduce_parts(Stream& stream, std::span<const Reduction> reductions) {
  for (auto next = reductions.begin(); next != reductions.end();) {
    ReductionLaunch launch;
    while (next != reductions.end() && launch.can_take(*next)) launch.take(*next++);
    stream.launch(reduce_parts_kernel, launch.blocks, kReductionThreads, kReductionThreads * sizeof(Four), launch);
  }
}

}  // namespace effnet::kernels::cuda::fused

int effnet::kernels::cuda::fused_architecture() {
  return compiled_architecture(reinterpret_cast<const void*>(fused::reduce_parts_kernel));
}
