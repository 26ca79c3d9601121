#include "effnet/kernels/cuda/folded/ends.cuh"

#include "effnet/kernels/cuda/fused/stem.cuh"

namespace effnet::kernels::cuda::folded {
namespace {

// The stem: y = SiLU(bias + the convolution of fused/stem.cuh).
template <bool kEvenWidth, class Act>
__global__ void __launch_bounds__(fused::kStemThreads, 2)
    stem(StemForward pass, fused::StemWalk walk, const float* biases, Bounds bounds) {
  using fused::Eight;
  const int channels = pass.window.out_channels;
  const auto bias = fused::read<Eight>(biases + min(fused::stem_lane_channel(), channels - 8));
  begin_dependent_work();
  fused::convolve_stem_tiles<kEvenWidth>(pass, walk, [&](const fused::StemTile& tile, const Eight* e) {
#pragma unroll
    for (int h = 0; h < 2; ++h) {
      Eight y;
#pragma unroll
      for (int i = 0; i < 8; ++i) y[i] = Act(bounds, e[h][i] + bias[i]).value();
      store_if(tile.real[h], static_cast<f16*>(pass.e.data) + tile.at(h, channels), fused::pack_eight<f16>(y));
    }
  });
}

// The head: pooled[n,c] = the mean over pixels p of SiLU(bias[c] + sum over i of W[c,i] x[n,p,i]).
//
// A warp takes 32 channels of one sample and walks over all its pixels, so the wide tensor is never stored and no sum
// leaves the warp. Both operands go from the caches straight into mma. The warps of a block share x, or the weights.
constexpr int kHeadTiles = 2, kHeadPixelTiles = 7;  // of 16 channels and of 8 pixels
constexpr int kHeadChannelWarps = 4, kHeadSamples = 2;

template <class Act>
__global__ void __launch_bounds__(kWarpLanes* kHeadChannelWarps* kHeadSamples) head(const HeadArguments args) {
  const PointwiseShape& s = args.shape;
  const int lane = lane_id(), warp = threadIdx.x / kWarpLanes, chunks = ceil_div(s.narrow, kChunk);
  const int sample = blockIdx.x * kHeadSamples + warp / kHeadChannelWarps;
  const int first_tile = (blockIdx.y * kHeadChannelWarps + warp % kHeadChannelWarps) * kHeadTiles;
  const auto channel_of = [&](int tile) { return 16 * (first_tile + tile) + lane / 4 * 2; };
  begin_dependent_work();
  if (sample >= s.samples || 16 * first_tile >= s.wide) return;

  const Bounds bounds = bounds_of(args.activation);
  float2 bias[kHeadTiles] = {}, sums[kHeadTiles] = {};
#pragma unroll
  for (int tile = 0; tile < kHeadTiles; ++tile) {
    if (channel_of(tile) < s.wide) bias[tile] = *reinterpret_cast<const float2*>(args.bias + channel_of(tile));
  }
  for (int first_pixel = 0; first_pixel < s.pixels; first_pixel += 8 * kHeadPixelTiles) {
    const f16* const lane_x = args.x + (int64_t{sample} * s.pixels + first_pixel + lane / 4) * s.narrow + lane % 4 * 8;
    float z[kHeadTiles][kHeadPixelTiles][4] = {};
#pragma unroll 2
    for (int chunk = 0; chunk < chunks; ++chunk) {
      const int pixels_left = kChunk * chunk + lane % 4 * 8 < s.narrow ? s.pixels - first_pixel - lane / 4 : 0;
      uint4 x[kHeadPixelTiles] = {};
#pragma unroll
      for (int p = 0; p < kHeadPixelTiles; ++p)
        load_if(8 * p < pixels_left, x[p], lane_x + 8 * p * s.narrow + kChunk * chunk);
#pragma unroll
      for (int tile = 0; tile < kHeadTiles; ++tile) {
        const LaneWeights* const weights = args.weight + ((first_tile + tile) * chunks + chunk) * 2 * kWarpLanes + lane;
        uint4 front = {}, back = {};
        load_if(16 * (first_tile + tile) < s.wide, front, weights);
        load_if(16 * (first_tile + tile) < s.wide, back, weights + kWarpLanes);
#pragma unroll
        for (int p = 0; p < kHeadPixelTiles; ++p) mma_16x8x16<f16>(z[tile][p], as_fragment(front), x[p].x, x[p].y);
#pragma unroll
        for (int p = 0; p < kHeadPixelTiles; ++p) mma_16x8x16<f16>(z[tile][p], as_fragment(back), x[p].z, x[p].w);
      }
    }
    // Of each result a lane holds the pixels 2 (lane % 4) and the next, of its first channel and then of its second.
#pragma unroll
    for (int i = 0; i < 2 * kHeadPixelTiles; ++i) {
      if (first_pixel + i / 2 * 8 + lane % 4 * 2 + i % 2 >= s.pixels) continue;
#pragma unroll
      for (int tile = 0; tile < kHeadTiles; ++tile) {
        sums[tile].x += Act(bounds, z[tile][i / 2][i % 2] + bias[tile].x).value();
        sums[tile].y += Act(bounds, z[tile][i / 2][i % 2 + 2] + bias[tile].y).value();
      }
    }
  }
#pragma unroll
  for (int tile = 0; tile < kHeadTiles; ++tile) {
    float2 sum = sums[tile];
    for (int mask = 1; mask < 4; mask *= 2) sum = {sum.x + shuffle_xor(sum.x, mask), sum.y + shuffle_xor(sum.y, mask)};
    if (lane % 4 == 0 && channel_of(tile) < s.wide) {
      *reinterpret_cast<float2*>(args.pooled + int64_t{sample} * s.wide + channel_of(tile)) = {sum.x / s.pixels,
                                                                                               sum.y / s.pixels};
    }
  }
}

template <class Act>
auto stem_for(const Window& w) {
  return w.width % 2 == 0 ? stem<true, Act> : stem<false, Act>;
}

}  // namespace

void run_stem(Gpu& gpu, const StemArguments& args) {
  const Window& w = args.window;
  const fused::StemWalk walk(w);
  const auto kernel = clamps(args.activation) ? stem_for<Clamp>(w) : stem_for<Silu>(w);
  const StemForward pass{.window = w, .image = args.image, .weight = {args.weight}, .e = {args.y, DType::f16}};
  gpu.launch(kernel, fused::stem_grid(gpu, kernel, 0, walk, w.out_channels), fused::kStemThreads, 0, pass, walk,
             args.bias, bounds_of(args.activation));
}

void run_head(Gpu& gpu, const HeadArguments& args) {
  const dim3 grid(ceil_div(args.shape.samples, kHeadSamples),
                  ceil_div(args.shape.wide, 16 * kHeadTiles * kHeadChannelWarps));
  gpu.launch(clamps(args.activation) ? head<Clamp> : head<Silu>, grid, kWarpLanes * kHeadChannelWarps * kHeadSamples, 0,
             args);
}

}  // namespace effnet::kernels::cuda::folded
