// The stem in training.
//
//   E = patches W^T,    with the sums of E and E^2
//   dW[c][k] = sum over pixels of (scale dz(E) + via_variance E + via_mean)[pixel][c] patch[pixel][k]
//
// Threads: see stem.cuh.
// Bytes: the image is read once and E written once; backward reads the image and dz(E) once, and computes E again.
#include "effnet/kernels/cuda/fused/stem.cuh"

#include "effnet/kernels/cuda/fused/passes.h"

namespace effnet::kernels::cuda::fused {
namespace {

// parts is [blockIdx.x][2][channels].
template <bool kEvenWidth>
__global__ void __launch_bounds__(kStemThreads, 2) stem_forward_kernel(StemForward pass, StemWalk walk, double* parts) {
  const int channels = pass.window.out_channels;
  begin_dependent_work();
  PivotedSums<8> statistics;
  convolve_stem_tiles<kEvenWidth>(pass, walk, [&](const StemTile& tile, const Eight* e) {
    statistics.expect(int{tile.real[0]} + int{tile.real[1]}, e[0]);
#pragma unroll
    for (int h = 0; h < 2; ++h) {
      store_if(tile.real[h], static_cast<f16*>(pass.e.data) + tile.at(h, channels), pack_eight<f16>(e[h]));
      if (tile.real[h]) statistics.add(e[h]);
    }
  });

  constexpr int kRows = kStemThreads / 4;
  Packet<double, 8> totals[2];
  statistics.totals(totals);
#pragma unroll
  for (int s = 0; s < 2; ++s) shared_array<Packet<double, 8>>()[s * kStemThreads + threadIdx.x] = totals[s];
  sync_block();  // as doubles that is [sum][kRows][32 channels]
  const int s = threadIdx.x / kWarpLanes, c = kStemChannels * blockIdx.y + lane_id();
  if (s >= 2 || c >= channels) return;
  double total = 0;
  for (int row = 0; row < kRows; ++row) total += shared_array<double>()[(s * kRows + row) * kStemChannels + lane_id()];
  parts[(2 * blockIdx.x + s) * channels + c] = total;
}

// parts is [blockIdx.x][channels][27].
template <bool kEvenWidth>
__global__ void __launch_bounds__(kStemThreads, 2)
    stem_backward_kernel(StemBackward pass, StemWalk walk, float* parts) {
  const int channels = pass.window.out_channels, mine = min(stem_lane_channel(), channels - 8);
  begin_dependent_work();
  const Norm& norm = pass.e_norm;
  const auto scale = read<Eight>(norm.scale() + mine), via_mean = read<Eight>(norm.via_mean() + mine);
  // via_variance E is the image convolved with via_variance W. The registers are full, so those lie in shared memory.
  using TwoPairs = Packet<SplitPair, 2>;                           // one B fragment
  TwoPairs* const weights = shared_array<TwoPairs>() + lane_id();  // [mma tile][16 places of the patch][lane]
  const int warp = threadIdx.x / kWarpLanes;
  static_assert(kStemWarps == 4 * 2);
  weights[warp * kWarpLanes] = {{stem_weights<real16>(pass, warp / 2, warp % 2 * 2, norm.via_variance()),
                                 stem_weights<real16>(pass, warp / 2, warp % 2 * 2 + 1, norm.via_variance())}};
  sync_block();

  StemTile tile;
  uint4 z_grad[2];
  const auto load = [&](int index) {
    tile = load_stem_tile<kEvenWidth>(pass, walk, index);
#pragma unroll
    for (int h = 0; h < 2; ++h) {
      z_grad[h] = tile.real[h] ? read<uint4>(static_cast<const real16*>(pass.normed_e_grad.data) + tile.at(h, channels))
                               : uint4{};
    }
  };

  float grad[2][4][4] = {};  // [16 channels][8 places of the patch][mma result]
  load(StemWalk::first());
  for (int index = StemWalk::first(); index < walk.tiles; index += StemWalk::step()) {
    SplitPair patches[2][4];
    tile.split<real16>(patches);
    const Eight g[2] = {unpack_eight(z_grad[0]), unpack_eight(z_grad[1])};
    float e_grad[4][4];  // [mma tile][result]
#pragma unroll
    for (int i = 0; i < 16; ++i) {
      const int c = i / 4 * 2 + i % 2;
      e_grad[i / 4][i % 4] = scale[c] * g[i % 4 / 2][c] + via_mean[c];
    }
    load(index + StemWalk::step());  // in flight during the products
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      const TwoPairs filters = weights[i * kWarpLanes];
      split_mma<real16>(e_grad[i / 2], patches[i % 2], filters[0], filters[1]);
    }

    // The second product sums over pixels, so both of its operands are transposed first.
    SplitPair left[2][4];
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      const int m = i / 2, h = i % 2;
      left[m / 2][2 * h + m % 2] = transposed(split_pair<real16>(e_grad[m][2 * h], e_grad[m][2 * h + 1]));
    }
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const SplitPair upper = transposed(patches[i / 2][i % 2 * 2]), lower = transposed(patches[i / 2][i % 2 * 2 + 1]);
      split_mma<real16>(grad[0][i], left[0], upper, lower);
      split_mma<real16>(grad[1][i], left[1], upper, lower);
    }
  }
  sync_block();  // the filters are spent

  constexpr int kWarpValues = kStemChannels * kStemTaps;
  float* const exchange = shared_array<float>();  // [warp][32 channels][27]
#pragma unroll
  for (int i = 0; i < 32; ++i) {
    const int c = stem_channel(i / 16 * 2 + i % 4 / 2, lane_id() / 4);
    const int tap = stem_tap(pass.window, i / 4 % 4 * 8 + lane_id() % 4 * 2 + i % 2);
    if (tap >= 0) exchange[warp * kWarpValues + c * kStemTaps + tap] = grad[i / 16][i / 4 % 4][i % 4];
  }
  sync_block();
  const int first_channel = kStemChannels * blockIdx.y;
  for (int i = threadIdx.x; i < min(kStemChannels, channels - first_channel) * kStemTaps; i += kStemThreads) {
    float total = 0;
    for (int other = 0; other < kStemWarps; ++other) total += exchange[other * kWarpValues + i];
    parts[(blockIdx.x * channels + first_channel) * kStemTaps + i] = total;
  }
}

}  // namespace

void stem_forward(Context& context, const StemForward& pass) {
  constexpr int kBytes = sizeof(Packet<double, 8>) * 2 * kStemThreads;
  Gpu& gpu = context.gpu;
  const Window& w = pass.window;
  const StemWalk walk(w);
  const auto kernel = w.width % 2 == 0 ? stem_forward_kernel<true> : stem_forward_kernel<false>;
  const dim3 grid = stem_grid(gpu, kernel, kBytes, walk, w.out_channels);
  const Parts<double> parts = take_parts<double>(gpu.scratch, grid.x, 2 * w.out_channels);
  gpu.launch(kernel, grid, kStemThreads, kBytes, pass, walk, parts.data);
  settle_norm_forward(gpu, pass.e_norm, parts, w.output().rows());
}

void stem_backward(Context& context, const StemBackward& pass) {
  if (pass.weight.grad == nullptr) return;
  constexpr int kBytes = sizeof(float) * kStemWarps * kStemChannels * kStemTaps;
  Gpu& gpu = context.gpu;
  const Window& w = pass.window;
  const StemWalk walk(w);
  const auto kernel = w.width % 2 == 0 ? stem_backward_kernel<true> : stem_backward_kernel<false>;
  const dim3 grid = stem_grid(gpu, kernel, kBytes, walk, w.out_channels);
  const Parts<float> parts = take_parts<float>(context.side.scratch(), grid.x, w.out_channels * kStemTaps);
  gpu.launch(kernel, grid, kStemThreads, kBytes, pass, walk, parts.data);
  context.side.postpone_reduction({.parts = parts, .length = parts.stride, .total = pass.weight.grad});
}

}  // namespace effnet::kernels::cuda::fused
