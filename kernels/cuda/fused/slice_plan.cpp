#include "effnet/kernels/cuda/fused/slice_plan.h"

#include <algorithm>
#include <string>

#include "effnet/kernels/platform/error.h"

namespace effnet::kernels::cuda::fused {
namespace {

// The sizes that one variant can have on one card.
class SliceSizes {
 public:
  SliceSizes(const Card& card, const PointwiseShape& shape, const SliceVariant& variant)
      : shared_bytes_(card.shared_bytes), stages_(fewest_stages(card)), shape_(shape), variant_(variant) {}

  SliceTiling lay_out(int warps, bool addend = false) const {
    SliceTiling t{.slice = warps * 16 * variant_.channel_tiles, .depth = round_up(shape_.narrow, 16)};
    t.narrow_stride = padded_stride(t.depth);
    t.wide_stride = padded_stride(t.slice);
    if (variant_.multiplies) {
      t.weight_bytes = variant_.weight_is_wide_major ? t.slice * t.narrow_stride : t.depth * t.wide_stride;
    }
    // The first wide tile also stages the output.
    t.addend_offset = variant_.tile_rows * (t.narrow_stride + std::max(1, variant_.wide_inputs) * t.wide_stride);
    t.stage_bytes = t.addend_offset + (addend ? variant_.tile_rows * t.narrow_stride : 0);
    return t;
  }

  bool fits(int warps, int stages, bool addend = false) const {
    return warps <= variant_.most_warps && lay_out(warps, addend).bytes(stages) <= shared_bytes_;
  }

  // To span the wide channels.
  int all_warps() const { return ceil_div(shape_.wide, 16 * variant_.channel_tiles); }
  // To copy a narrow row at once; see TileCopier.
  int fewest_warps() const { return ceil_div(shape_.narrow, 8 * kWarpLanes); }
  // That leave room for a pipeline.
  int most_warps() const {
    int warps = std::min(all_warps(), variant_.most_warps);
    while (warps > 0 && !fits(warps, stages_)) --warps;
    return warps;
  }

  bool can_run() const { return fits(fewest_warps(), 1); }
  // Whether each of a multiprocessor's four schedulers gets a warp.
  bool is_roomy() const { return most_warps() >= std::min(4, all_warps()); }

 private:
  int shared_bytes_, stages_;
  PointwiseShape shape_;
  SliceVariant variant_;
};

}  // namespace

bool slice_gemm_fits(const Card& card, const PointwiseShape& shape, const std::vector<SliceVariant>& variants) {
  return SliceSizes(card, shape, variants.back()).can_run();
}

// One wave of blocks, each with an equal run of row tiles.
SlicePlan plan_slice_gemm(Gpu& gpu, const PointwiseShape& shape, SliceOptions options,
                          std::vector<SliceVariant> variants) {
  const Card& card = gpu.card();
  std::erase_if(variants, [&](const SliceVariant& each) { return !SliceSizes(card, shape, each).can_run(); });
  if (variants.empty()) {
    throw Error("a fused 1 x 1 convolution with " + std::to_string(shape.narrow) +
                " channels on its narrow side does not fit this card's shared memory; run it unfused");
  }
  const SliceVariant variant = choose_variant(gpu, variants, [&](const SliceVariant& each) {
    return shape.narrow <= each.most_narrow && SliceSizes(card, shape, each).is_roomy();
  });
  const SliceSizes sizes(card, shape, variant);

  const int all_warps = sizes.all_warps(), most_warps = sizes.most_warps();
  const int grad_parts = options.weight_grad ? ceil_div(shape.narrow, 16 * variant.grad_tiles) : 1;
  const int tiles_per_sample = ceil_div(shape.pixels, variant.tile_rows), tiles = shape.samples * tiles_per_sample;
  const auto tiles_per_block = [&](int warps, int resident) {
    return ceil_div(tiles, std::max(1, resident * card.multiprocessors / (ceil_div(all_warps, warps) * grad_parts)));
  };

  // A memory-bound layer, or one that can finish narrow_out, takes all channels in one block if they fit. Any other
  // minimises its time on tiles, which follows the warps of a scheduler, plus that of loading the weights and writing
  // the partial gradient, which both grow with the slice.
  const bool contracts = variant.can_contract &&
                         sizes.fits(std::max(all_warps, sizes.fewest_warps()), fewest_stages(card), options.addend);
  const bool one_slice = contracts || (most_warps == all_warps && shape.narrow <= kMemoryBoundNarrow);
  const auto cost = [&](int warps) {
    const int per_row = tuning::slice::kRow + tuning::slice::kRowAndWarp * ceil_div(warps, 4);
    return int64_t{tiles_per_block(warps, 1)} * variant.tile_rows * per_row + tuning::slice::kWarp * warps;
  };
  int warps = most_warps;
  for (int fewer = most_warps - 1; fewer >= 4 && !one_slice; --fewer) {
    if (cost(fewer) <= cost(warps)) warps = fewer;
  }
  warps = std::max(warps, sizes.fewest_warps());

  SliceTiling tiling = sizes.lay_out(warps, contracts && options.addend);
  tiling.grad_columns = options.weight_grad ? shape.narrow : 0;
  tiling.stages = card.is_turing() ? 1 : variant.stages;
  while (tiling.bytes(tiling.stages) > card.shared_bytes) --tiling.stages;
  const int bytes = std::max(tiling.bytes(tiling.stages), one_slice ? 0 : exclusive_bytes(card));

  const int threads = kWarpLanes * warps;
  tiling.tiles_per_block = tiles_per_block(warps, gpu.resident_blocks(variant.kernel, threads, bytes));
  const int ranges = ceil_div(tiles, tiling.tiles_per_block);
  const bool whole_samples = tiling.tiles_per_block % tiles_per_sample == 0;
  tiling.sum_parts = whole_samples ? 1 : std::min(ranges, ceil_div(tiles_per_sample - 1, tiling.tiles_per_block) + 1);
  return {.kernel = variant.kernel,
          .tiling = tiling,
          .grid = dim3(ceil_div(all_warps, warps), ranges, grad_parts),
          .threads = threads,
          .shared_bytes = bytes,
          .contracts = contracts,
          .weight_is_wide_major = variant.weight_is_wide_major};
}

void SlicePlan::launch(Context& context, SliceProblem problem, float* weight_grad, Scratch& for_parts) const {
  const int wide = problem.shape.wide, narrow = problem.shape.narrow, length = round_up(wide, 16) * tiling.depth;
  Parts<float> parts;
  if (weight_grad != nullptr) parts = take_parts<float>(for_parts, grid.y, length);
  problem.weight_grad = parts.data;
  context.gpu.launch(kernel, grid, threads, shared_bytes, problem, tiling);
  if (weight_grad == nullptr) return;

  const TiledMatrix tiled{.rows = wide,
                          .columns = narrow,
                          .row_stride = weight_is_wide_major ? narrow : 1,
                          .column_stride = weight_is_wide_major ? 1 : wide};
  context.side.postpone_reduction({.parts = parts, .length = length, .total = weight_grad, .tiled = tiled});
}

}  // namespace effnet::kernels::cuda::fused
