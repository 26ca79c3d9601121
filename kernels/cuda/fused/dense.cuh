// The small dense layers of squeeze-excite, for a block that works on one sample. Both matrices are [rows][channels]
// with few rows, whichever way they are applied, so that threads side by side read neighbouring channels.
//
//   dot_rows       out[j] = sum over c of W[j][c] in[c]       a warp for each row
//   combine_rows   out[c] = sum over j of W[j][c] in[j]       a thread for each 4 channels
//
// Bytes: each sample's block reads the 16-bit weights from L2. Latency sets the speed, so loads go out in batches.
#pragma once

#include "effnet/kernels/cuda/fused/sums.h"
#include "effnet/kernels/cuda/fused/values.cuh"

namespace effnet::kernels::cuda::fused {

constexpr int kDenseThreads = 512;

struct DenseMatrix {
  const real16* values;
  int rows, channels;
};

// With kPlaces x kBatch loads in flight.
template <int kPlaces, int kBatch>
EFFNET_DEVICE void gather_in_batches(Parts<float> parts, int length, float* totals) {
  const float* const mine = parts.data + blockIdx.x * length;
  for (int first = 4 * threadIdx.x; first < length; first += 4 * kPlaces * kDenseThreads) {
    const auto place = [&](int k) { return first + 4 * k * kDenseThreads; };
    Four sums[kPlaces] = {};
    for (int part = 0; part < parts.count; part += kBatch) {
      Four loaded[kBatch * kPlaces] = {};
#pragma unroll
      for (int i = 0; i < kBatch * kPlaces; ++i) {
        const int from = part + i / kPlaces, at = place(i % kPlaces);
        if (from < parts.count && at < length) loaded[i] = read<Four>(mine + from * parts.stride + at);
      }
#pragma unroll
      for (int i = 0; i < kBatch * kPlaces; ++i) sums[i % kPlaces] += loaded[i];
    }
#pragma unroll
    for (int k = 0; k < kPlaces; ++k) {
      if (place(k) < length) write(totals + place(k), sums[k]);
    }
  }
}

// Adds the parts of this block's sample; each part is [samples][length]. Thread i writes the groups of four numbered i,
// i + kDenseThreads and so on, and may read those without a barrier.
EFFNET_DEVICE void gather_sample(Parts<float> parts, int length, float* totals) {
  // Narrow layers come in many parts and wide ones in few.
  if (length <= 4 * kDenseThreads) {
    gather_in_batches<1, 9>(parts, length, totals);
  } else {
    gather_in_batches<3, 2>(parts, length, totals);
  }
}

// One thread calls finish(j, out[j], extra[j]). `extra` is loaded along with the weights.
template <class Finish>
EFFNET_DEVICE void dot_rows(const DenseMatrix& matrix, const float* in, const float* extra, Finish finish) {
  constexpr int kRows = 3, kBatch = 3, kWarps = kDenseThreads / kWarpLanes, kWarpChannels = 8 * kWarpLanes;
  for (int first_row = threadIdx.x / kWarpLanes; first_row < matrix.rows; first_row += kRows * kWarps) {
    const int my_row = first_row + lane_id() * kWarps;
    const bool finishes = lane_id() < kRows && my_row < matrix.rows;
    const float my_extra = finishes ? extra[my_row] : 0;
    float sums[kRows] = {};
    for (int first = 8 * lane_id(); first < matrix.channels; first += kBatch * kWarpChannels) {
      uint4 loaded[kBatch][kRows];
#pragma unroll
      for (int i = 0; i < kBatch * kRows; ++i) {
        const int j = first_row + i % kRows * kWarps, c = first + i / kRows * kWarpChannels;
        const bool real = j < matrix.rows && c < matrix.channels;
        loaded[i / kRows][i % kRows] = real ? read<uint4>(matrix.values + j * matrix.channels + c) : uint4{};
      }
#pragma unroll
      for (int b = 0; b < kBatch; ++b) {
        if (first + b * kWarpChannels >= matrix.channels) break;
        const auto x = read<Eight>(in + first + b * kWarpChannels);
#pragma unroll
        for (int r = 0; r < kRows; ++r) {
          const Eight w = unpack_eight(loaded[b][r]);
#pragma unroll
          for (int i = 0; i < 8; ++i) sums[r] += w[i] * x[i];
        }
      }
    }
    float mine = 0;
#pragma unroll
    for (int r = 0; r < kRows; ++r) {
      const float total = warp_sum(sums[r]);
      if (lane_id() == r) mine = total;
    }
    if (finishes) finish(my_row, mine, my_extra);
  }
}

// Returns out[c] to out[c + 3].
EFFNET_DEVICE Four combine_rows(const DenseMatrix& matrix, const float* in, int c) {
  constexpr int kBatch = 16;
  Four out = {};
  for (int first = 0; first < matrix.rows; first += kBatch) {
    uint2 w[kBatch];
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      w[i] = first + i < matrix.rows ? read<uint2>(matrix.values + (first + i) * matrix.channels + c) : uint2{};
    }
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      const float x = first + i < matrix.rows ? in[first + i] : 0;
      out += Four{{first_of<real16>(w[i].x), second_of<real16>(w[i].x), first_of<real16>(w[i].y),
                   second_of<real16>(w[i].y)}} *
             x;
    }
  }
  return out;
}

}  // namespace effnet::kernels::cuda::fused
