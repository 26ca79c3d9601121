// The variants of the kernel in expand_depthwise.cuh, and the choice between them.
#include "effnet/kernels/cuda/folded/expand_depthwise.cuh"

#include <cmath>

namespace effnet::kernels::cuda::folded {
namespace {

// What the planner needs to know of a StripTile.
struct StripVariant {
  void (*kernel)(WidenPlan, WidenArguments);
  int kernel_size, stride, columns, steps, margin, in_columns, column_pairs;
  bool expands, exact;
  Halo halo;
};

template <class Act, class... T>
void add_strips(std::vector<StripVariant>& variants) {
  (variants.push_back({expand_depthwise<T, Act>, T::kKernel, T::kStride, T::kColumns, T::kSteps, T::kMargin,
                       T::kInColumns, T::kColumnPairs, T::kExpands, T::kExact, T::kHalo}),
   ...);
}

// The product is unrolled for Steps, the narrow inputs that EfficientNets give this kernel size and stride.
template <class Act, int K, int S, int... Steps>
void add_family(std::vector<StripVariant>& variants) {
  constexpr Halo recomputed = Halo::recomputed, shuffled = Halo::shuffled, none = Halo::none;
  add_strips<Act, StripTile<K, S, false, 4, recomputed>, StripTile<K, S, true, 4, recomputed>,
             StripTile<K, S, true, 7, recomputed>, StripTile<K, S, true, 7, none, true>>(variants);
  if constexpr (kGetsAllVariants<Act>) {
    add_strips<Act, StripTile<K, S, true, 2, shuffled>, StripTile<K, S, true, 4, shuffled>,
               StripTile<K, S, true, 8, shuffled>, StripTile<K, S, true, 7, shuffled, true, Steps>...>(variants);
  }
  add_strips<Act, StripTile<K, S, true, 7, shuffled, true>>(variants);
  if constexpr (kGetsAllVariants<Act> && K == 3) {
    add_strips<Act, StripTile<K, S, true, 14, shuffled, true, Steps>..., StripTile<K, S, true, 14, shuffled, true>>(
        variants);
  }
  if constexpr (kGetsAllVariants<Act> && S == 1) {
    add_strips<Act, StripTile<K, S, true, 5, shuffled>, StripTile<K, S, true, 6, shuffled>,
               StripTile<K, S, true, 14, recomputed>, StripTile<K, S, true, 14, none, true>>(variants);
  }
  if constexpr (K == 3 && S == 1) add_strips<Act, StripTile<K, S, false, 14, recomputed>>(variants);
}

template <class Act>
std::vector<StripVariant> strip_variants() {
  std::vector<StripVariant> variants;
  add_family<Act, 3, 1, 2>(variants);
  add_family<Act, 3, 2, 1, 2, 3>(variants);
  add_family<Act, 5, 1, 3>(variants);
  add_family<Act, 5, 2, 2>(variants);
  return variants;
}

bool suits(const StripVariant& t, const BlockShape& shape) {
  const Window& w = shape.depthwise;
  if (t.kernel_size != w.kernel_width || t.stride != w.stride || t.expands != shape.expands) return false;
  if (t.steps != 0 && t.steps != ceil_div(shape.in_channels, 16)) return false;
  const int strips = ceil_div(w.out_width, t.columns);
  const bool spans = w.pad_left == t.margin && w.width <= strips * t.in_columns;
  if (t.halo == Halo::none && !(spans && strips == 1)) return false;
  if (t.halo == Halo::shuffled && !(spans && (strips == 2 || strips == 4))) return false;
  return !t.exact || (w.width == strips * t.in_columns && w.out_width == strips * t.columns);
}

namespace widen = tuning::widen;

// A multiprocessor gets `blocks` blocks, `at_once` at a time; each expands `rows` rows.
double widen_cost(const StripVariant& t, const WidenPlan& p, int rows, int blocks, int at_once) {
  const double fetch = widen::kFetch * p.in_channels / p.warps, activate = t.expands ? widen::kActivate : 0;
  const double mask = t.exact ? 0 : (t.halo == Halo::recomputed ? widen::kMaskRecomputed : widen::kMaskShuffled);
  // The part of a warp's work that waits the most.
  const double serial = widen::kStart + rows * (widen::kRow + t.in_columns * (activate + mask + fetch));
  const double warp = serial + widen::kProduct * rows * t.column_pairs * ceil_div(p.in_channels, 16) +
                      p.range_rows * t.columns * (widen::kTap * t.kernel_size * t.kernel_size + widen::kOutput);
  // A wave is bound by instruction issue when it is full, and by latency when it is not.
  const double latency = widen::kLatency * warp + widen::kSerialLatency * serial;
  const auto wave = [&](int count) {
    return count > 0 ? std::hypot(ceil_div(count * p.warps, kSchedulers) * warp, latency) : 0;
  };
  const int full_waves = blocks / at_once;
  const double ragged_end = widen::kRaggedEnd * warp * at_once * p.warps / kSchedulers;
  const double pooling = widen::kPooling * p.parts * p.window.channels;
  return full_waves * wave(at_once) + wave(blocks % at_once) + ragged_end + pooling;
}

// Completes a plan whose warps and ranges are set. Null if it does not fit.
std::optional<Widen> complete(Gpu& gpu, const StripVariant& t, WidenPlan p) {
  const Window& w = p.window;
  const int steps = ceil_div(p.in_channels, 16), row_bytes = RowLayout(steps, t.column_pairs).row;
  p.channel_blocks = ceil_div(w.channels, 16 * p.warps);
  p.range_rows = ceil_div(w.out_height, p.ranges);
  p.parts = p.ranges * p.strips / p.joined_strips;
  const bool is_large = w.output().size() > widen::kLarge;
  const int rows = std::min(w.height, (p.range_rows - 1) * t.stride + t.kernel_size);
  // Longer blocks finish too unevenly.
  if (rows > (is_large ? widen::kMostRowsIfLarge : widen::kMostRows)) return std::nullopt;

  const int grid = ceil_div(w.batch * p.strips, 4) * p.ranges * p.channel_blocks, threads = kWarpLanes * p.warps;
  const auto ring_bytes = [&](int stage_rows) { return std::min(2 * stage_rows, rows) * row_bytes; };
  const auto bytes = [&](int stage_rows) { return ring_bytes(stage_rows) + p.warps * steps * kTileBytes; };
  const int blocks = ceil_div(grid, gpu.card().multiprocessors);
  const int at_once = std::min(blocks, gpu.resident_blocks(t.kernel, threads, bytes(1)));
  if (at_once == 0) return std::nullopt;
  // Longer stages mean fewer barriers, but L1 needs a good share of the same memory.
  p.stage_rows = 4;
  while (p.stage_rows > 1 && at_once * bytes(p.stage_rows) > widen::kMostSharedMemory * gpu.card().shared_bytes)
    p.stage_rows /= 2;
  p.ring_bytes = ring_bytes(p.stage_rows);

  const double lone_block = at_once == 1 && blocks > 1 ? widen::kLoneBlock : 1;  // nothing hides its barriers or start
  // A warp writes 32 bytes a pixel, and it is slow to fill D's lines from many blocks.
  const int wide_warps = is_large ? widen::kWideWarpsIfLarge : widen::kWideWarps;
  const double narrow_writes = p.channel_blocks > 2 && p.warps < wide_warps ? widen::kNarrowWrites : 1;
  const double cost = lone_block * narrow_writes * widen_cost(t, p, rows, blocks, at_once);
  return Widen{t.kernel, p, dim3(grid), threads, bytes(p.stage_rows), cost};
}

void add_widen_ways(Gpu& gpu, const StripVariant& t, const BlockShape& shape, std::vector<Widen>& ways) {
  const Window& w = shape.depthwise;
  WidenPlan p{.window = w, .in_channels = shape.in_channels, .pieces = Divisor(shape.in_channels / 8)};
  p.window.out_channels = w.channels;
  p.strips = ceil_div(w.out_width, t.columns);
  // With one sample, empty strips are free, and four can then join their sums.
  if (w.batch == 1 && t.halo == Halo::recomputed) p.strips = round_up(p.strips, 4);
  p.joined_strips = p.strips % 4 == 0 ? 4 : 2 - p.strips % 2;

  const int groups = ceil_div(w.channels, 16);
  // A wide X pays more to share. The last limit is the launch bounds'.
  const int max_warps = std::min({groups, 4 * ceil_div(shape.in_channels, 16), gpu.card().is_turing() ? 8 : 12});
  for (p.warps = 1; p.warps <= max_warps; ++p.warps) {
    for (p.ranges = 1; p.ranges <= w.out_height; ++p.ranges) {
      if (!splits_evenly(groups, p.warps) || !splits_evenly(w.out_height, p.ranges)) continue;
      if (const auto way = complete(gpu, t, p)) ways.push_back(*way);
    }
  }
}

}  // namespace

std::optional<Widen> plan_expand_depthwise(Gpu& gpu, const BlockShape& shape) {
  std::vector<Widen> ways;
  bool is_unrolled = false;  // then the same tile with a loop, which follows, is not needed
  for (const StripVariant& variant : clamps(shape.activation) ? strip_variants<Clamp>() : strip_variants<Silu>()) {
    if (!suits(variant, shape)) continue;
    if (!is_unrolled) add_widen_ways(gpu, variant, shape, ways);
    is_unrolled = variant.steps != 0;
  }
  return choose(gpu, ways);
}

}  // namespace effnet::kernels::cuda::folded
