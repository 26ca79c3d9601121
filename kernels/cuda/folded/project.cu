// Project 1 x 1, with the squeeze-excite gate applied on load.
//
//   y[p,n] = bias[n] + residual[p,n] + sum over c of W[n,c] gate[sample of p, c] D[p,c]
//
// A block keeps the weights of a slice of the output channels in shared memory, and its warps run free over tiles of
// pixels. D goes from memory straight into mma operands: lane l loads 8 neighbouring channels of a chunk, and the
// weights are packed to match. Its pixels, the l / 4-th run of the tile, lie in one sample, so they share one load of
// the gate. When pixels are few, several warps share a tile and split the chunks.
//
// D, the residual and y cross memory once; D comes from L2 once for each slice.
#include <cmath>

#include "effnet/kernels/cuda/folded/block.cuh"

namespace effnet::kernels::cuda::folded {
namespace {

// Turing's code needs more registers, so fewer warps share them.
EFFNET_HOST_DEVICE constexpr int most_warps(int usual, bool is_turing) {
  return is_turing && usual > 8 ? usual * 3 / 4 : usual;
}

// A lane has Pixels pixels, a slice has 16 ColumnTiles channels, and InFlight chunks wait in registers.
template <int Pixels, int ColumnTiles, int InFlight, int MaxWarps>
struct PixelTile {
  static constexpr int kPixels = Pixels, kColumnTiles = ColumnTiles, kInFlight = InFlight, kMaxWarps = MaxWarps;
  static constexpr int kWeightTiles = 2 * ColumnTiles;
  static constexpr bool kStreamsD = ColumnTiles >= 4;  // keeps D's unread part in L2; slower on narrow tiles

  // Results[m][n] holds two channels of pixel 2 m, then the same of pixel 2 m + 1.
  using Results = float[Pixels / 2][kWeightTiles][4];
};

template <class T>
EFFNET_DEVICE void multiply_chunk(typename T::Results& results, const Fragment (&front)[T::kPixels / 2],
                                  const Fragment (&back)[T::kPixels / 2], SharedAddress lane_weights) {
#pragma unroll
  for (int tile = 0; tile < T::kColumnTiles; ++tile) {  // two weight tiles at once, so that no mma waits for the last
    const SharedAddress at = lane_weights + 2 * tile * kTileBytes;
    const uint4 w[2] = {shared<uint4>(at), shared<uint4>(at + kTileBytes)};
#pragma unroll
    for (int i = 0; i < T::kPixels; ++i) {
      mma_16x8x16<f16>(results[i / 2][2 * tile + i % 2], front[i / 2], w[i % 2].x, w[i % 2].y);
    }
#pragma unroll
    for (int i = 0; i < T::kPixels; ++i) {
      mma_16x8x16<f16>(results[i / 2][2 * tile + i % 2], back[i / 2], w[i % 2].z, w[i % 2].w);
    }
  }
}

// The first of the warps that share a tile adds the others' results to its own, in order.
template <class T>
EFFNET_DEVICE void join_splits(typename T::Results& results, SharedAddress lane_exchange, int warp, int split,
                               int splits) {
  constexpr int kPieces = T::kPixels / 2 * T::kWeightTiles;
  const auto piece = [&](int i) { return results[i / T::kWeightTiles][i % T::kWeightTiles]; };
  const auto slot = [&](int w, int i) -> float4& {
    return shared<float4>(lane_exchange + (w * kPieces + i) * kTileBytes);
  };
  if (split > 0) {
#pragma unroll
    for (int i = 0; i < kPieces; ++i) slot(warp, i) = {piece(i)[0], piece(i)[1], piece(i)[2], piece(i)[3]};
  }
  sync_block();
  if (split > 0) return;
#pragma unroll(kPieces <= 4 ? 4 : 1)
  for (int other = warp + 1; other < warp + splits; ++other) {
#pragma unroll
    for (int i = 0; i < kPieces; ++i) {
      const float4 values = slot(other, i);
      piece(i)[0] += values.x;
      piece(i)[1] += values.y;
      piece(i)[2] += values.z;
      piece(i)[3] += values.w;
    }
  }
}

template <class T>
__global__ void __launch_bounds__(kWarpLanes* most_warps(T::kMaxWarps, kIsTuring), 1)
    project(const NarrowPlan plan, const NarrowArguments args) {
  constexpr int kPixels = T::kPixels, kColumnTiles = T::kColumnTiles, kInFlight = T::kInFlight;
  constexpr int kWeightTiles = T::kWeightTiles;
  const int thread = threadIdx.x, lane = lane_id(), warp = warp_uniform(thread / kWarpLanes),
            split = warp % plan.splits;
  const int chunks = ceil_div(plan.depth, kChunk), out_channels = plan.out_channels;
  const int slice = blockIdx.x, column = 16 * kColumnTiles * slice + lane % 4 * 4;

  const SharedAddress lane_weights = pinned(shared_memory() + 16 * lane);
  const SharedAddress bias = shared_memory() + chunks * kWeightTiles * kTileBytes;
  for (int i = warp; i < chunks * kWeightTiles; i += blockDim.x / kWarpLanes) {
    const int tile = slice * kWeightTiles + i % kWeightTiles;
    copy_async(lane_weights + i * kTileBytes, args.weight + (tile * chunks + i / kWeightTiles) * kWarpLanes + lane,
               tile / 2 * 16 < out_channels);
  }
  const int bias_column = 16 * kColumnTiles * slice + 4 * thread;
  copy_async(bias + 16 * thread, args.bias + bias_column, bias_column < out_channels, thread < 4 * kColumnTiles);
  commit_copies();
  wait_for_previous_kernel();
  if (plan.starts_next_early) let_next_kernel_start();

  // The last samples come first: they were written last, so L2 still holds them. A warp with no tile takes one turn
  // past the batch, for the sake of the barriers.
  const int first_turn = blockIdx.y * plan.tile_warps + warp / plan.splits;
  int turn = first_turn;
  do {
    const unsigned run = 8 * (turn < plan.tiles ? plan.tiles - 1 - turn : turn) + lane / 4;
    const int sample = run / plan.runs_per_sample, first_pixel = run % plan.runs_per_sample * kPixels;
    const int real_pixels = sample < plan.d.samples ? plan.d.pixels - first_pixel : 0;
    const int64_t pixel = int64_t{sample} * plan.d.pixels + first_pixel;
    const f16* const lane_d = args.d + pixel * plan.d.channels + lane % 4 * 8;
    const f16* const lane_gate = args.gate + sample * args.gate_stride + lane % 4 * 8;

    // What is not loaded keeps its last value, and meets a zero weight or is never stored.
    uint4 d[kInFlight][kPixels] = {}, gate[kInFlight] = {};
    const auto fetch = [&](int slot, int chunk) {
      const int wanted = kChunk * chunk + lane % 4 * 8 < plan.depth ? real_pixels : 0;
      load_if(wanted > 0, gate[slot], offset(lane_gate, kChunk, chunk));
#pragma unroll
      for (int p = 0; p < kPixels; ++p) {
        load_if<T::kStreamsD>(wanted > p, d[slot][p], offset(offset(lane_d, kChunk, chunk), p, plan.d.channels));
      }
    };
#pragma unroll
    for (int slot = 0; slot < kInFlight; ++slot) fetch(slot, split + slot * plan.splits);

    typename T::Results results;
    const auto value = [&](int p, int tile, int i) -> float& {
      return results[p / 2][2 * tile + i / 2][p % 2 * 2 + i % 2];
    };
    const auto is_real = [&](int p, int tile) {
      return split == 0 && p < real_pixels && column + 16 * tile < out_channels;
    };
    const int64_t out_at = pixel * out_channels + column;
    if (turn == first_turn) {
      wait_for_copies<0>();
      sync_block();
    }
#pragma unroll
    for (int tile = 0; tile < kColumnTiles; ++tile) {
      const float4 b = split == 0 ? shared<float4>(bias + 64 * tile + lane % 4 * 16) : float4{};
#pragma unroll
      for (int p = 0; p < kPixels; ++p) {
        uint2 r = {};
        if (args.residual != nullptr && is_real(p, tile)) {
          r = *reinterpret_cast<const uint2*>(offset(args.residual + out_at, p, out_channels) + 16 * tile);
        }
        value(p, tile, 0) = b.x + first_of<f16>(r.x);
        value(p, tile, 1) = b.y + second_of<f16>(r.x);
        value(p, tile, 2) = b.z + first_of<f16>(r.y);
        value(p, tile, 3) = b.w + second_of<f16>(r.y);
      }
    }

#pragma unroll 1
    for (int base = split; base < chunks; base += kInFlight * plan.splits) {
#pragma unroll
      for (int slot = 0; slot < kInFlight; ++slot) {
        const int chunk = base + slot * plan.splits;
        if (chunk >= chunks) break;
        Fragment front[kPixels / 2], back[kPixels / 2];  // the first and the last four of a lane's eight channels
#pragma unroll
        for (int p = 0; p < kPixels; ++p) {
          const uint4 v = d[slot][p], g = gate[slot];
          front[p / 2].pair[p % 2] = multiply_halves(v.x, g.x);
          front[p / 2].pair[p % 2 + 2] = multiply_halves(v.y, g.y);
          back[p / 2].pair[p % 2] = multiply_halves(v.z, g.z);
          back[p / 2].pair[p % 2 + 2] = multiply_halves(v.w, g.w);
        }
        fetch(slot, chunk + kInFlight * plan.splits);
        multiply_chunk<T>(results, front, back, lane_weights + chunk * kWeightTiles * kTileBytes);
      }
    }

    if (plan.splits > 1) {
      join_splits<T>(results, bias + 64 * kColumnTiles + 16 * lane, warp, split, plan.splits);
      if (split > 0) break;
    }
#pragma unroll
    for (int i = 0; i < kPixels * kColumnTiles; ++i) {
      const int p = i / kColumnTiles, tile = i % kColumnTiles;
      store_if(is_real(p, tile), offset(args.y + out_at, p, out_channels) + 16 * tile,
               uint2{pack_pair<f16>(value(p, tile, 0), value(p, tile, 1)),
                     pack_pair<f16>(value(p, tile, 2), value(p, tile, 3))});
    }
    turn += gridDim.y * plan.tile_warps;
  } while (turn < plan.tiles);
}

// What the planner needs to know of a PixelTile.
struct PixelVariant {
  void (*kernel)(NarrowPlan, NarrowArguments);
  int pixels, column_tiles, in_flight, max_warps;
};

template <class... T>
std::vector<PixelVariant> pixel_variants() {
  return {{project<T>, T::kPixels, T::kColumnTiles, T::kInFlight, T::kMaxWarps}...};
}

namespace narrow = tuning::narrow;

// A multiprocessor gets `blocks` blocks at once; each of their warps takes `turns` tiles.
double narrow_cost(const PixelVariant& t, const NarrowPlan& p, int blocks, int turns) {
  const int chunks = ceil_div(p.depth, kChunk), steps = ceil_div(chunks, p.splits);
  const int warps = blocks * p.tile_warps * p.splits;
  const double elements = static_cast<double>(p.d.rows()) * p.depth, accumulators = t.pixels * t.column_tiles;
  const double issue = narrow::kTile + narrow::kAccumulator * accumulators +
                       steps * (narrow::kLoad * t.pixels + narrow::kProduct * accumulators);
  const double latency = narrow::kStart + narrow::kWait * ceil_div(steps, t.in_flight) + narrow::kIssueShare * issue;
  const double arithmetic = turns * std::hypot(ceil_div(warps, kSchedulers) * issue, latency);
  const double weights = narrow::kWeights * blocks * chunks * t.column_tiles,
               rereading = narrow::kReread * p.slices * elements;
  const double exchange = narrow::kExchange * (p.splits - 1) * accumulators,
               ragged_end = narrow::kRaggedEnd * warps * t.pixels * steps;
  return std::max(arithmetic, narrow::kRead * elements) + weights + rereading + exchange + ragged_end;
}

void add_narrow_ways(Gpu& gpu, const PixelVariant& t, NarrowPlan p, std::vector<Narrow>& ways) {
  const int chunks = ceil_div(p.depth, kChunk), column_tiles = ceil_div(p.out_channels, 16);
  const int multiprocessors = gpu.card().multiprocessors;
  if (!splits_evenly(column_tiles, t.column_tiles)) return;
  p.slices = ceil_div(column_tiles, t.column_tiles);
  p.runs_per_sample = ceil_div(p.d.pixels, t.pixels);
  p.tiles = ceil_div(p.d.samples * p.runs_per_sample, 8);
  for (p.splits = 1; p.splits <= chunks; ++p.splits) {
    if (!splits_evenly(chunks, p.splits)) continue;
    for (p.tile_warps = 1; p.tile_warps * p.splits <= most_warps(t.max_warps, gpu.card().is_turing()); ++p.tile_warps) {
      const int warps = p.tile_warps * p.splits, exchanged = p.splits > 1 ? warps * t.pixels : 0;
      const int bytes = ((2 * chunks + exchanged) * kTileBytes + 64) * t.column_tiles;
      const int resident = gpu.resident_blocks(t.kernel, kWarpLanes * warps, bytes);
      const int wanted = ceil_div(p.tiles, p.tile_warps), room = std::max(1, resident * multiprocessors / p.slices);
      const int turns = ceil_div(wanted, room), grid = ceil_div(wanted, turns);
      if (resident == 0 || (p.splits > 1 && turns > 1)) continue;
      ways.push_back({t.kernel, p, dim3(p.slices, grid), kWarpLanes * warps, bytes,
                      narrow_cost(t, p, ceil_div(grid * p.slices, multiprocessors), turns)});
    }
  }
}

}  // namespace

int max_project_depth(const Card& card) { return (card.shared_bytes - 64) / (2 * kTileBytes) * kChunk; }

std::optional<Narrow> plan_project(Gpu& gpu, const BlockShape& shape, int depth) {
  // On a busy card, blocks of the next kernel that start early crowd onto a few multiprocessors.
  const NarrowPlan plan{.d = {shape.depthwise.batch, shape.output().pixels, shape.depthwise.channels},
                        .depth = depth,
                        .out_channels = shape.out_channels,
                        .starts_next_early = shape.depthwise.batch == 1};
  // Each has as many chunks in flight as the registers of that many warps allow.
  const auto variants =
      pixel_variants<PixelTile<2, 1, 4, 16>, PixelTile<2, 2, 4, 16>, PixelTile<2, 3, 4, 16>, PixelTile<4, 1, 1, 24>,
                     PixelTile<4, 2, 2, 16>, PixelTile<4, 3, 2, 16>, PixelTile<4, 4, 4, 8>, PixelTile<4, 5, 4, 8>,
                     PixelTile<4, 6, 3, 8>, PixelTile<4, 7, 3, 8>>();
  std::vector<Narrow> ways;
  for (const PixelVariant& variant : variants) add_narrow_ways(gpu, variant, plan, ways);
  return choose(gpu, ways);
}

}  // namespace effnet::kernels::cuda::folded
