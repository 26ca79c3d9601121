// The stem: a 3 x 3 convolution of a 3-channel image at stride 2, as a GEMM whose left operand is never stored.
// Training and inference share it.
//
//   E[pixel][c] = sum over k of patch[pixel][k] W[c][k]
//
// Colour filters nearly cancel on a grey image, and batch norm then magnifies what is left, so 16-bit operands are too
// coarse here. Each is split into a rounded value and its rounded remainder, and three products on the tensor cores
// give 22 bits (f16, forward) or at least 16 (real16, as gradients are). Memory still sets the speed.
//
// In NHWC a patch is three runs of 9 neighbouring values. Each run is widened to 10, so that it is five aligned pairs,
// and the extra value meets a zero weight. These 15 pairs go from memory straight into the mma fragments.
//
// Threads: a warp takes tiles of 16 pixels of one row, for the 32 channels that blockIdx.y picks. The weights' columns
//   are permuted so that a lane's results are 8 neighbouring channels, which is one 16-byte access.
#pragma once

#include <algorithm>

#include "effnet/kernels/cuda/fused/values.cuh"
#include "effnet/kernels/cuda/gpu.h"
#include "effnet/kernels/fused.h"

namespace effnet::kernels::cuda::fused {

constexpr int kStemWarps = 8, kStemThreads = kStemWarps * kWarpLanes, kStemTaps = 27, kStemChannels = 32;

struct StemWalk {
  Divisor tiles_per_row, rows_per_image;
  int tiles;

  explicit StemWalk(const Window& w)
      : tiles_per_row(ceil_div(w.out_width, 16)),
        rows_per_image(w.out_height),
        tiles(w.batch * w.out_height * tiles_per_row.value) {}

  EFFNET_DEVICE static int first() { return warp_uniform(blockIdx.x * kStemWarps + threadIdx.x / kWarpLanes); }
  EFFNET_DEVICE static int step() { return gridDim.x * kStemWarps; }
};

// Which of a filter's 27 taps is at place k of the widened patch, or -1.
EFFNET_DEVICE int stem_tap(const Window& w, int k) {
  const int in_run = k % 10 - w.pad_left % 2;
  return k < 30 && inside(in_run, 9) ? k / 10 * 9 + in_run : -1;
}
// Which of the block's channels is in this column of the m-th 8-column mma tile.
EFFNET_DEVICE int stem_channel(int m, int column) { return column / 2 * 8 + 2 * m + column % 2; }
EFFNET_DEVICE int stem_lane_channel() { return kStemChannels * blockIdx.y + lane_id() % 4 * 8; }

// Two numbers as the sum of two 16-bit pairs.
struct SplitPair {
  uint32_t high, low;
};

template <class T>
EFFNET_DEVICE SplitPair split_pair(float first, float second) {
  const uint32_t high = pack_pair<T>(first, second);
  return {high, pack_pair<T>(first - first_of<T>(high), second - second_of<T>(high))};
}

EFFNET_DEVICE SplitPair transposed(SplitPair pair) { return {transpose_8x8(pair.high), transpose_8x8(pair.low)}; }

// mma_16x8x16 on split operands. The product of the two remainders is too small to matter.
template <class T>
EFFNET_DEVICE void split_mma(float* sums, const SplitPair (&a)[4], SplitPair b0, SplitPair b1) {
  const Fragment high{{a[0].high, a[1].high, a[2].high, a[3].high}}, low{{a[0].low, a[1].low, a[2].low, a[3].low}};
  mma_16x8x16<T>(sums, low, b0.high, b1.high);
  mma_16x8x16<T>(sums, high, b0.low, b1.low);
  mma_16x8x16<T>(sums, high, b0.high, b1.high);
}

// A lane's share of the m-th mma tile of the filters, for the i-th 8 places of the patch; each filter times its factor.
template <class T, class Pass>
EFFNET_DEVICE SplitPair stem_weights(const Pass& pass, int m, int i, const float* factors = nullptr) {
  const int c = kStemChannels * blockIdx.y + stem_channel(m, lane_id() / 4), k = 8 * i + lane_id() % 4 * 2;
  const auto weight = [&](int place) {
    const int tap = stem_tap(pass.window, place);
    if (tap < 0 || c >= pass.window.out_channels) return 0.F;
    return pass.weight.value[c * kStemTaps + tap] * (factors != nullptr ? factors[c] : 1);
  };
  return split_pair<T>(weight(k), weight(k + 1));
}

// A lane's share of a tile: two pixels, 8 apart, and of each patch the pairs lane % 4 + 4 i. Zero outside the image.
struct StemTile {
  float2 pairs[2][4];
  unsigned first;  // the offset in E of this lane's channels of the first pixel
  bool real[2];

  EFFNET_DEVICE unsigned at(int pixel, int channels) const { return first + 8 * pixel * channels; }

  // As A fragments, one for each 16 places of the patch.
  template <class T>
  EFFNET_DEVICE void split(SplitPair (&patches)[2][4]) const {
#pragma unroll
    for (int i = 0; i < 8; ++i) patches[i / 4][i % 4] = split_pair<T>(pairs[i % 2][i / 2].x, pairs[i % 2][i / 2].y);
  }
};

// With an odd width every other row is misaligned, and a pair is read in two halves.
template <bool kEvenWidth, class Pass>
EFFNET_DEVICE StemTile load_stem_tile(const Pass& pass, const StemWalk& walk, int index) {
  const Window& w = pass.window;
  const int row = index / walk.tiles_per_row, n = row / walk.rows_per_image, y = row - n * w.out_height;
  const int row_values = 3 * w.width;
  const int first_x = (index - row * walk.tiles_per_row.value) * 16 + lane_id() / 4;
  StemTile tile;
  tile.first = (static_cast<unsigned>(row) * w.out_width + first_x) * w.out_channels + stem_lane_channel();
#pragma unroll
  for (int h = 0; h < 2; ++h) {
    const int x = first_x + 8 * h;
    const bool real_pixel = index < walk.tiles && x < w.out_width;
    tile.real[h] = real_pixel && stem_lane_channel() < w.out_channels;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int pair = lane_id() % 4 + 4 * i;
      const int in_y = 2 * y - w.pad_top + pair / 5, column = 3 * (2 * x - w.pad_left) - w.pad_left % 2 + pair % 5 * 2;
      const bool real_row = real_pixel && pair < 15 && inside(in_y, w.height);
      const unsigned at = (static_cast<unsigned>(n) * w.height + in_y) * row_values + column;
      const auto is_real = [&](int half) { return real_row && inside(column + half, row_values); };
      if constexpr (kEvenWidth) {
        tile.pairs[h][i] = is_real(0) ? read<float2>(pass.image + at) : float2{};
      } else {
        tile.pairs[h][i] = {is_real(0) ? pass.image[at] : 0, is_real(1) ? pass.image[at + 1] : 0};
      }
    }
  }
  return tile;
}

// Calls finish(tile, e) for each of this warp's tiles. e[h] is this lane's eight channels of its h-th pixel.
template <bool kEvenWidth, class Finish>
EFFNET_DEVICE void convolve_stem_tiles(const StemForward& pass, const StemWalk& walk, Finish finish) {
  SplitPair weights[4][4];  // B fragments: [mma tile][8 places of the patch]
#pragma unroll
  for (int i = 0; i < 16; ++i) weights[i / 4][i % 4] = stem_weights<f16>(pass, i / 4, i % 4);

  int index = StemWalk::first();
  StemTile next = load_stem_tile<kEvenWidth>(pass, walk, index);
  while (index < walk.tiles) {
    const StemTile tile = next;
    SplitPair patches[2][4];
    tile.split<f16>(patches);
    index += StemWalk::step();
    next = load_stem_tile<kEvenWidth>(pass, walk, index);  // in flight during the products

    Eight e[2];
#pragma unroll
    for (int m = 0; m < 4; ++m) {
      float sums[4] = {};
      split_mma<f16>(sums, patches[0], weights[m][0], weights[m][1]);
      split_mma<f16>(sums, patches[1], weights[m][2], weights[m][3]);
#pragma unroll
      for (int i = 0; i < 4; ++i) e[i / 2][2 * m + i % 2] = sums[i];
    }
    finish(tile, e);
  }
}

// One wave of blocks.
template <class Kernel>
dim3 stem_grid(Gpu& gpu, Kernel kernel, int shared_bytes, const StemWalk& walk, int channels) {
  const int groups = ceil_div(channels, kStemChannels);
  const int wave = gpu.resident_blocks(kernel, kStemThreads, shared_bytes) * gpu.card().multiprocessors;
  return dim3(std::clamp(wave / groups, 1, ceil_div(walk.tiles, kStemWarps)), groups);
}

}  // namespace effnet::kernels::cuda::fused
