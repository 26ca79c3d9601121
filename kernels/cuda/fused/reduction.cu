// Adds up the parts of a weight gradient, or of any other array of sums.
//
//   total[i] (+)= sum over p of parts[p][i]
//
// Threads: `lanes` of them share four columns. Each adds every lanes-th part, and then a tree joins them.
// Bytes: the parts, once, mostly from L2.
#include "effnet/kernels/cuda/fused/sums.h"
#include "effnet/kernels/cuda/fused/values.cuh"

namespace effnet::kernels::cuda::fused {
namespace {

constexpr int kReductionThreads = 256;
constexpr int kReductionBatch = 4;  // loads in flight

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

__global__ void __launch_bounds__(kReductionThreads) reduce_parts_kernel(Reduction job, int lanes) {
  const int columns = kReductionThreads / lanes, lane = threadIdx.x / columns;
  const int i = 4 * (blockIdx.x * columns + threadIdx.x % columns);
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

void reduce_parts(Stream& stream, const Reduction& reduction) {
  int lanes = 1;
  while (lanes < kReductionThreads / 2 && lanes * kReductionBatch < reduction.parts.count) lanes *= 2;
  const int blocks = ceil_div(reduction.length / 4, kReductionThreads / lanes);
  stream.launch(reduce_parts_kernel, blocks, kReductionThreads, kReductionThreads * sizeof(Four), reduction, lanes);
}

}  // namespace effnet::kernels::cuda::fused
