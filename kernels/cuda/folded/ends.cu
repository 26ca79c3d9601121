#include "effnet/kernels/cuda/folded/ends.cuh"

namespace effnet::kernels::cuda::folded {
namespace {

// The stem: a 3 x 3 convolution of three colours at stride 2, then SiLU.
//
// Its filters take small differences of nearly equal colours, so it computes in fp32, without tensor cores.
// A thread owns eight channels of a few outputs that lie below each other. They share their loads of the weights, and
// a warp still reads and writes neighbouring pixels.
constexpr int kStemThreads = 256, kStemRows = 4, kStemChannels = 8;

struct StemPlan {
  Divisor groups, columns, bands;  // of channels in a pixel, of the output, of rows in an image
};

__global__ void __launch_bounds__(kStemThreads) stem(const StemPlan plan, const StemArguments args) {
  const Window& w = args.window;
  float* const weights = shared_array<float>();
  for (int i = threadIdx.x; i < (kStemInputs + 1) * w.out_channels; i += kStemThreads) weights[i] = args.weight[i];
  sync_block();
  begin_dependent_work();

  const int index = blockIdx.x * kStemThreads + threadIdx.x, pixel = index / plan.groups, band = pixel / plan.columns;
  const int channel = kStemChannels * (index % plan.groups), j = pixel % plan.columns;
  const int sample = band / plan.bands, first_i = kStemRows * (band % plan.bands);
  if (sample >= w.batch) return;
  const auto load_weights = [&](float(&to)[kStemChannels], int input) {
    const auto* from = reinterpret_cast<const float4*>(weights + input * w.out_channels + channel);
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const float4 four = from[half];
      to[4 * half] = four.x, to[4 * half + 1] = four.y, to[4 * half + 2] = four.z, to[4 * half + 3] = four.w;
    }
  };

  float sums[kStemRows][kStemChannels];
#pragma unroll
  for (auto& row : sums) load_weights(row, kStemInputs);
  const int top = 2 * first_i - w.pad_top, left = 2 * j - w.pad_left, pitch = 3 * w.width;
  const float* const corner = args.image + ((int64_t{sample} * w.height + top) * w.width + left) * 3;
#pragma unroll
  for (int across = 0; across < 9; ++across) {  // three colours of three columns
    const bool column_is_inside = left + across / 3 >= 0 && left + across / 3 < w.width;
    float x[2 * kStemRows + 1];
#pragma unroll
    for (int row = 0; row <= 2 * kStemRows; ++row) {
      x[row] = column_is_inside && top + row >= 0 && top + row < w.height ? corner[row * pitch + across] : 0;
    }
#pragma unroll
    for (int u = 0; u < 3; ++u) {
      float filter[kStemChannels];
      load_weights(filter, 9 * u + across);
#pragma unroll
      for (int i = 0; i < kStemRows; ++i) {
#pragma unroll
        for (int c = 0; c < kStemChannels; ++c) sums[i][c] += filter[c] * x[2 * i + u];
      }
    }
  }

  f16* y = args.y + ((int64_t{sample} * w.out_height + first_i) * w.out_width + j) * w.out_channels + channel;
#pragma unroll
  for (int i = 0; i < kStemRows; ++i, y += w.out_width * w.out_channels) {
    const auto pair = [&](int c) { return pack_pair<f16>(silu_of_twice(sums[i][c]), silu_of_twice(sums[i][c + 1])); };
    store_if(first_i + i < w.out_height, y, uint4{pair(0), pair(2), pair(4), pair(6)});
  }
}

// The head: pooled[n,c] = the mean over pixels p of SiLU(bias[c] + sum over i of W[c,i] x[n,p,i]).
//
// A warp takes 32 channels of one sample and walks over all its pixels, so the wide tensor is never stored and no sum
// leaves the warp. Both operands go from the caches straight into mma. The warps of a block share x, or the weights.
constexpr int kHeadTiles = 2, kHeadPixelTiles = 7;  // of 16 channels and of 8 pixels
constexpr int kHeadChannelWarps = 4, kHeadSamples = 2;

__global__ void __launch_bounds__(kWarpLanes* kHeadChannelWarps* kHeadSamples) head(const HeadArguments args) {
  const PointwiseShape& s = args.shape;
  const int lane = lane_id(), warp = threadIdx.x / kWarpLanes, chunks = ceil_div(s.narrow, kChunk);
  const int sample = blockIdx.x * kHeadSamples + warp / kHeadChannelWarps;
  const int first_tile = (blockIdx.y * kHeadChannelWarps + warp % kHeadChannelWarps) * kHeadTiles;
  const auto channel_of = [&](int tile) { return 16 * (first_tile + tile) + lane / 4 * 2; };
  begin_dependent_work();
  if (sample >= s.samples || 16 * first_tile >= s.wide) return;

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
        sums[tile].x += silu_of_twice(z[tile][i / 2][i % 2] + bias[tile].x);
        sums[tile].y += silu_of_twice(z[tile][i / 2][i % 2 + 2] + bias[tile].y);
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

}  // namespace

void run_stem(Gpu& gpu, const StemArguments& args) {
  const Window& w = args.window;
  const StemPlan plan{Divisor(w.out_channels / kStemChannels), Divisor(w.out_width),
                      Divisor(ceil_div(w.out_height, kStemRows))};
  const int threads = w.batch * plan.bands.value * w.out_width * plan.groups.value;
  gpu.launch(stem, ceil_div(threads, kStemThreads), kStemThreads, (kStemInputs + 1) * w.out_channels * sizeof(float),
             plan, args);
}

void run_head(Gpu& gpu, const HeadArguments& args) {
  const dim3 grid(ceil_div(args.shape.samples, kHeadSamples),
                  ceil_div(args.shape.wide, 16 * kHeadTiles * kHeadChannelWarps));
  gpu.launch(head, grid, kWarpLanes * kHeadChannelWarps * kHeadSamples, 0, args);
}

}  // namespace effnet::kernels::cuda::folded
