#include <algorithm>

#include "effnet/kernels/cuda/fused/row_plan.h"

namespace effnet::kernels::cuda::fused {
namespace {

// As many columns as the registers allow, or fewer if the rows alone cannot fill the multiprocessors.
RowVariant choose_row_variant(const Gpu& gpu, const PointwiseShape& shape, const std::vector<RowVariant>& variants) {
  const int all_tiles = ceil_div(shape.narrow, 16), most_tiles = variants.back().column_tiles;
  const int64_t warps = ceil_div<int64_t>(shape.rows(), kWarpRows) * ceil_div(all_tiles, most_tiles);
  const bool few = warps < int64_t{tuning::row::kFewWarps} * gpu.card().multiprocessors;
  const int column_blocks = ceil_div(all_tiles, few ? tuning::row::kTilesIfFew : most_tiles);
  const int tiles = ceil_div(all_tiles, column_blocks);
  return choose_variant(gpu, variants, [&](const RowVariant& variant) { return variant.column_tiles >= tiles; });
}

RowTiling lay_out_row_stage(const RowVariant& variant, int pixels, int row_warps, int chunk) {
  const int rows = row_warps * kWarpRows, columns = 16 * variant.column_tiles;
  RowTiling tiling{.row_warps = row_warps, .chunk = chunk, .stride = padded_stride(chunk)};
  tiling.weight_offset = rows * tiling.stride;
  tiling.constants_offset =
      tiling.weight_offset + (variant.weight_is_wide_major ? chunk * padded_stride(columns) : columns * tiling.stride);
  // Scale, shift, and a gate for each sample that a tile can touch.
  tiling.constant_rows = variant.gated ? 2 + ceil_div(rows - 1, pixels) + 1 : 0;
  tiling.stage_bytes = tiling.constants_offset + tiling.constant_rows * 2 * tiling.stride;
  return tiling;
}

}  // namespace

RowPlan plan_row_gemm(Gpu& gpu, const PointwiseShape& shape, const std::vector<RowVariant>& variants) {
  const Card& card = gpu.card();
  const RowVariant variant = choose_row_variant(gpu, shape, variants);
  const int rows = shape.rows(), columns = 16 * variant.column_tiles, column_blocks = ceil_div(shape.narrow, columns);

  // If one tile for each multiprocessor covers the rows, spare warps split the channels. Otherwise blocks loop over
  // tiles, with the fewest stages, so that a chunk can be a whole row: memory is slow at fetching parts of short rows.
  int row_warps = ceil_div(ceil_div(rows, kWarpRows), std::max(1, card.multiprocessors / column_blocks));
  const int busy_warps = card.is_turing() ? kTuringRowWarps : tuning::row::kBusyWarps;
  const bool one_tile = row_warps <= busy_warps;
  if (!one_tile) row_warps = variant.column_tiles == 1 ? 16 : 8;
  const int pivot_bytes = variant.gated ? row_warps * columns * int{sizeof(real16)} : 0;
  const int room = card.shared_bytes - pivot_bytes;
  const auto result_bytes = [&] { return row_warps * kWarpRows * columns * int{sizeof(float)}; };
  int splits = 1;
  if (one_tile) {
    splits = std::min(
        {tuning::row::kMostSplits, busy_warps / row_warps, ceil_div(shape.wide, 16), 1 + room / result_bytes()});
  }

  // On images of a few pixels a tile spans many samples, and their gates can crowd shared memory.
  const auto stage = [&](int chunk) { return lay_out_row_stage(variant, shape.pixels, row_warps, chunk); };
  const auto fits = [&](int stages, int chunk) { return stages * stage(chunk).stage_bytes <= room; };
  const int fewest = fewest_stages(card);
  while (!fits(fewest, 16 * splits)) --(splits > 1 ? splits : row_warps);
  const int threads = kWarpLanes * row_warps * splits,
            stages = one_tile && !card.is_turing() && fits(3, 16 * splits) ? 3 : fewest;

  // The chunk that fits and costs least, counting its padding and some overhead for each chunk.
  const auto cost = [&](int chunk) { return ceil_div(shape.wide, chunk) * (chunk + tuning::row::kChunkOverhead); };
  int best = 16 * splits;
  for (int chunk = best; chunk <= std::min(tuning::row::kMostChunk, 4 * threads); chunk += 16 * splits) {
    if (fits(stages, chunk) && cost(chunk) < cost(best)) best = chunk;
  }
  RowTiling tiling = stage(best);
  tiling.stages = stages;
  tiling.pivots_offset = std::max(stages * tiling.stage_bytes, (splits - 1) * result_bytes());
  const int bytes = std::max(tiling.pivots_offset + pivot_bytes, exclusive_bytes(card));

  const int tiles = ceil_div(rows, row_warps * kWarpRows);
  const int wave = gpu.resident_blocks(variant.kernel, threads, bytes) * card.multiprocessors;
  tiling.tiles_per_block = one_tile ? 1 : ceil_div(tiles, std::max(1, wave / column_blocks));
  return {.kernel = variant.kernel,
          .tiling = tiling,
          .grid = dim3(column_blocks, ceil_div(tiles, tiling.tiles_per_block)),
          .threads = threads,
          .shared_bytes = bytes};
}

}  // namespace effnet::kernels::cuda::fused
