// The two dense layers of squeeze-excite.
//
//   mean[n,c]   = the sum over parts of sums[n,part,c] / pixels
//   hidden[n,j] = SiLU(bias1[j] + sum over c of W1[j,c] mean[n,c])
//   gate[n,c]   = sigmoid(bias2[c] + sum over j of W2[c,j] hidden[n,j])
//
// A block takes 1, 2, 4 or 8 samples and a slice of the gate, and works out all of `hidden` for itself, which is
// cheaper than one more launch. The first layer is linear, so the parts need no adding up beforehand: each goes from
// memory straight into a column of an mma, and the samples share the eight columns.
//
// It moves few bytes, so its time is latency.
#include "effnet/kernels/cuda/folded/block.cuh"

namespace effnet::kernels::cuda::folded {
namespace {

constexpr int kGateWarps = 16, kGateThreads = kWarpLanes * kGateWarps;
constexpr int kShareBytes = 16 * 8 * sizeof(float);  // one warp's share of a tile of hidden[j][column]

// Shared memory, in bytes: the warps' shares, then the rest.
struct GateLayout {
  int hidden_tiles, hidden_stride, hidden, reduce_bias, restore_bias, reduce, restore, end;

  EFFNET_HOST_DEVICE explicit GateLayout(const GatePlan& plan)
      : hidden_tiles(ceil_div(plan.squeezed, 16)),
        hidden_stride(32 * (hidden_tiles | 1)),
        hidden(kGateWarps * hidden_tiles * kShareBytes),
        reduce_bias(hidden + 8 * hidden_stride),
        restore_bias(reduce_bias + 64 * hidden_tiles),
        reduce(restore_bias + 64 * plan.slice_tiles),
        restore(reduce + hidden_tiles * plan.channel_tiles.value * kTileBytes),
        end(restore + plan.slice_tiles * hidden_tiles * kTileBytes) {}
};

// The last term is 0 unless h has overflowed, which must not pass for a saturated gate.
EFFNET_DEVICE float sigmoid_of_twice(float h) { return 0.5F * fast_tanh(h) + (0.5F + 0 * h); }

// The launch bound limits it to 80 registers, so that it fits beside the previous kernel's last blocks.
__global__ void __launch_bounds__(kGateThreads * 3 / 2, 1)
    squeeze_excite(const GatePlan plan, const GateArguments args) {
  constexpr int kInFlight = 5, kTilesAtOnce = 3;
  const GateLayout layout(plan);
  const int thread = threadIdx.x, lane = lane_id(), warp = warp_uniform(thread / kWarpLanes);
  const int channels = plan.d.channels, channel_tiles = plan.channel_tiles.value, hidden_tiles = layout.hidden_tiles;
  const int first_tile = blockIdx.y * plan.slice_tiles, tiles = min(plan.slice_tiles, channel_tiles - first_tile);
  const int sample_columns = 1 << plan.column_bits;
  const auto sample_of = [&](int column) { return static_cast<int>(8 * blockIdx.x + column) >> plan.column_bits; };
  const SharedAddress base = shared_memory();
  const auto share = [&](int h, int w) { return &shared<float>(base + (h * kGateWarps + w) * kShareBytes); };

  const uint4* reduce = reinterpret_cast<const uint4*>(args.reduce);
  const uint4* restore = reinterpret_cast<const uint4*>(args.restore) + first_tile * hidden_tiles * kWarpLanes;
  const auto stage = [&](int to, const void* from, int bytes) {
    for (int at = 16 * thread; at < bytes; at += 16 * kGateThreads) {
      copy_async(base + to + at, static_cast<const char*>(from) + at, true);
    }
    return &shared<uint4>(base + to);
  };
  stage(layout.reduce_bias, args.reduce_bias, 64 * hidden_tiles);
  stage(layout.restore_bias, args.restore_bias + 16 * first_tile, 64 * tiles);
  if (plan.stages_weights) {
    reduce = stage(layout.reduce, reduce, hidden_tiles * channel_tiles * kTileBytes);
    restore = stage(layout.restore, restore, tiles * hidden_tiles * kTileBytes);
  }
  commit_copies();
  const float per_pixel = 1.F / plan.d.pixels;  // applied before rounding, as a sum itself may not fit in fp16
  const int sample = sample_of(lane / 4), first_part = (lane / 4) & (sample_columns - 1), lane_channel = lane % 4 * 4;
  const int real_parts = sample < plan.d.samples ? plan.parts - first_part : 0;
  const float* const lane_sums = args.sums + (int64_t{sample} * plan.parts + first_part) * channels + lane_channel;
  // A step is 16 channels of 8 columns.
  const int steps = channel_tiles * ((plan.parts + sample_columns - 1) >> plan.column_bits);
  wait_for_copies<0>();
  sync_block();
  begin_dependent_work();

  // Of a result, a lane holds the columns 2 (lane % 4) and the next, of row 2 (lane / 4) and then of the next row.
  for (int first_h = 0; first_h < hidden_tiles; first_h += kTilesAtOnce) {
    float result[kTilesAtOnce][4] = {};
    for (int step = warp; step < steps; step += kInFlight * kGateWarps) {
      float4 sums[kInFlight] = {};
      int tile[kInFlight];
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) {
        const int round = (step + i * kGateWarps) / plan.channel_tiles, part = round << plan.column_bits;
        tile[i] = step + i * kGateWarps - round * channel_tiles;
        if (part < real_parts && 16 * tile[i] + lane_channel < channels) {
          sums[i] = *reinterpret_cast<const float4*>(lane_sums + (part * channels + 16 * tile[i]));
        }
      }
#pragma unroll
      for (int h = 0; h < kTilesAtOnce; ++h) {
        if (first_h + h >= hidden_tiles) continue;
#pragma unroll
        for (int i = 0; i < kInFlight; ++i) {
          const uint4 weights = reduce[kWarpLanes * ((first_h + h) * channel_tiles + tile[i]) + lane];
          mma_16x8x16<f16>(result[h], as_fragment(weights),
                           pack_pair<f16>(sums[i].x * per_pixel, sums[i].y * per_pixel),
                           pack_pair<f16>(sums[i].z * per_pixel, sums[i].w * per_pixel));
        }
      }
    }
#pragma unroll
    for (int i = 0; i < 2 * kTilesAtOnce; ++i) {
      if (first_h + i / 2 >= hidden_tiles) continue;
      float* const to = share(first_h + i / 2, warp) + (lane / 4 * 2 + i % 2) * 8 + lane % 4 * 2;
      *reinterpret_cast<float2*>(to) = {result[i / 2][i % 2 * 2], result[i / 2][i % 2 * 2 + 1]};
    }
  }
  sync_block();
  for (int i = thread; i < 128 * hidden_tiles; i += kGateThreads) {  // adds the warps, then a sample's columns
    const int j = i / 8, column = i % 8;
    float sum = 0;
#pragma unroll
    for (int w = 0; w < kGateWarps; ++w) sum += share(i / 128, w)[i % 128];
    for (int step = 1; step < sample_columns; step *= 2) sum += shuffle_xor(sum, step);
    const float h = sum + shared<float>(base + layout.reduce_bias + 4 * j);
    const Bounds bounds = bounds_of(args.activation);
    const float hidden = clamps(args.activation) ? Clamp(bounds, h).value() : Silu(bounds, h).value();
    shared<uint16_t>(base + layout.hidden + column * layout.hidden_stride + 2 * j) = pack_pair<f16>(hidden, 0);
  }
  sync_block();

  const SharedAddress lane_hidden = base + layout.hidden + lane / 4 * layout.hidden_stride + lane % 4 * 8;
  for (int tile = warp; tile < tiles; tile += kGateWarps) {
    const float2 bias = shared<float2>(base + layout.restore_bias + 64 * tile + lane / 4 * 8);
    float half_z[4] = {bias.x, bias.x, bias.y, bias.y};
    for (int h = 0; h < hidden_tiles; ++h) {
      const uint2 hidden = shared<uint2>(lane_hidden + 32 * h);
      mma_16x8x16<f16>(half_z, as_fragment(restore[kWarpLanes * (tile * hidden_tiles + h) + lane]), hidden.x, hidden.y);
    }
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const int column = lane % 4 * 2 + i, channel = 16 * (first_tile + tile) + lane / 4 * 2;
      store_if((column & (sample_columns - 1)) == 0 && sample_of(column) < plan.d.samples && channel < channels,
               args.gate + sample_of(column) * channels + channel,
               pack_pair<f16>(sigmoid_of_twice(half_z[i]), sigmoid_of_twice(half_z[i + 2])));
    }
  }
}

}  // namespace

// Spreads over at most half the card, because every block reads all of the first layer's weights.
std::optional<Gate> plan_squeeze_excite(Gpu& gpu, const BlockShape& shape, int parts) {
  const Extent d = {shape.depthwise.batch, shape.output().pixels, shape.depthwise.channels};
  const int channel_tiles = ceil_div(d.channels, 16), wanted_slices = ceil_div(channel_tiles, kGateWarps);
  const int room = gpu.card().multiprocessors / 2;
  GatePlan p{
      .d = d, .squeezed = shape.squeezed, .parts = parts, .column_bits = 3, .channel_tiles = Divisor(channel_tiles)};
  const auto sample_groups = [&] { return ceil_div(d.samples << p.column_bits, 8); };
  while (p.column_bits > 0 && sample_groups() * wanted_slices > room) --p.column_bits;
  p.slice_tiles = ceil_div(channel_tiles, std::clamp(room / sample_groups(), 1, wanted_slices));
  const int variant = gpu.forced_variant;
  if (variant >= 0) {
    p.column_bits = variant % 4;
    p.slice_tiles = ceil_div(channel_tiles, 1 + variant % 3);
  }
  while (p.slice_tiles > 1 && GateLayout(p).reduce > gpu.card().shared_bytes)
    p.slice_tiles = ceil_div(p.slice_tiles, 2);
  const GateLayout layout(p);
  p.stages_weights = layout.end <= gpu.card().shared_bytes && variant % 5 != 1;
  const int bytes = p.stages_weights ? layout.end : layout.reduce;
  if (gpu.resident_blocks(squeeze_excite, kGateThreads, bytes) == 0) return std::nullopt;
  return Gate{squeeze_excite, p, dim3(sample_groups(), ceil_div(channel_tiles, p.slice_tiles)), kGateThreads, bytes};
}

}  // namespace effnet::kernels::cuda::folded
