// A GEMM in which a block owns rows r and streams the wide channels c past them.
//
//   out[r][n] = addend[r][n] + sum over c of prologue(wide[r][c]) weight[n][c]
//
// With Op::kGated there is a prologue, Op::apply(), whose constants Op::fetch_constants() stages along with each chunk,
// and the kernel also gives the sums of `out` and its square.
//
// Threads: the grid is (16 kColumnTiles columns, range of row tiles). A warp owns 32 rows and all the block's columns,
//   so the prologue runs once for each element, on the A fragment in registers. When rows are few, several warps share
//   the same rows and split c. One pipeline of copies runs through all of a block's steps (row tile, chunk of c).
// Bytes: `wide` and `out` cross memory once. The weights come from L2 for every row tile.
#pragma once

#include "effnet/kernels/cuda/fused/row_plan.h"
#include "effnet/kernels/cuda/fused/tiles.cuh"

namespace effnet::kernels::cuda::fused {

constexpr int kWarpRowTiles = kWarpRows / 16;

// The sums of a warp's columns and of their squares, about a pivot (see unpivot()). That is the warp's first row, in
// 16 bits, which is near enough. It is kept in shared memory, as the registers are full. A lane sees four columns of
// each tile, and shares them with the seven others of the same lane % 4.
template <int kColumnTiles>
class ColumnMoments {
  // With many tiles the sums are folded across the warp at once, which needs an eighth of the registers.
  static constexpr bool kFoldsAtOnce = kColumnTiles > 2;
  static constexpr int kColumns = 16 * kColumnTiles;

 public:
  using Result = Accumulator[kWarpRowTiles][kColumnTiles];

  // `pivots` is [row warp][kColumns].
  EFFNET_DEVICE ColumnMoments(SharedAddress pivots, int row_warp) : pivots_(pivots), row_warp_(row_warp) {}

  EFFNET_DEVICE void take_pivots(const Result& result) const {
#pragma unroll
    for (int i = 0; i < 2 * kColumnTiles; ++i) {
      const float* const values = result[0][i / 2].value + i % 2 * 4;
      if (lane_id() < 4) pivot_pair(row_warp_, 8 * i + 2 * lane_id()) = pack_pair<real16>(values[0], values[1]);
    }
    sync_warp();
  }

  // Column tile n, of which only the first `real_rows` rows count: the prologue makes padding rows nonzero.
  EFFNET_DEVICE void add(const Result& result, int n, int real_rows) {
    float of_tile[8] = {};
    float(&sums)[8] = kFoldsAtOnce ? of_tile : of_lane_[n];
#pragma unroll
    for (int j = 0; j < 4; ++j) {
      const uint32_t pair = pivot_pair(row_warp_, 16 * n + column(j / 2 * 2));
      const float pivot = j % 2 == 0 ? first_of<real16>(pair) : second_of<real16>(pair);
#pragma unroll
      for (int i = 0; i < 2 * kWarpRowTiles; ++i) {
        const float offset = result[i / 2][n].value[j / 2 * 4 + i % 2 * 2 + j % 2] - pivot;
        if (lane_id() / 4 < real_rows - 8 * i) {
          sums[j] += offset;
          sums[j + 4] += offset * offset;
        }
      }
    }
    if constexpr (kFoldsAtOnce) folded_[n] += fold(sums);
  }

  // The whole block calls this, with the number of its rows, to write its part. Only some warps have sums.
  EFFNET_DEVICE void write_part(const RowProblem& p, int row_warps, int rows, bool has_sums) {
    const auto exchanged = [](int warp, int sum, int c) -> float& {  // lies over the stages
      return shared_array<float>()[(2 * warp + sum) * kColumns + c];
    };
    sync_block();
    if (has_sums) {
#pragma unroll
      for (int n = 0; n < kColumnTiles; ++n) {
        const float total = kFoldsAtOnce ? folded_[n] : fold(of_lane_[n]);
        exchanged(row_warp_, lane_id() / 16, 16 * n + column(lane_id() / 4 % 4)) = total;
      }
    }
    sync_block();

    const int tile_rows = row_warps * kWarpRows, narrow = p.narrow_channels, first = blockIdx.x * kColumns;
    for (int c = threadIdx.x; c < min(kColumns, narrow - first); c += blockDim.x) {
      Packet<double, 2> total = {};
      for (int warp = 0; warp < row_warps; ++warp) {
        const int count = rows / tile_rows * kWarpRows + min(max(rows % tile_rows - warp * kWarpRows, 0), kWarpRows);
        const uint32_t pair = pivot_pair(warp, c / 2 * 2);
        const float pivot = c % 2 == 0 ? first_of<real16>(pair) : second_of<real16>(pair);
        total += unpivot(count, pivot, exchanged(warp, 0, c), exchanged(warp, 1, c));
      }
      p.moments[2 * blockIdx.y * narrow + first + c] = total[0];
      p.moments[(2 * blockIdx.y + 1) * narrow + first + c] = total[1];
    }
  }

 private:
  // A lane's j-th column within a tile.
  EFFNET_DEVICE static int column(int j) { return j / 2 * 8 + lane_id() % 4 * 2 + j % 2; }

  EFFNET_DEVICE uint32_t& pivot_pair(int warp, int even_column) const {
    return shared<uint32_t>(pivots_ + (warp * kColumns + even_column) * int{sizeof(real16)});
  }

  // Adds eight values over the eight lanes that share lane % 4, in 7 shuffles. A lane returns total number lane / 4.
  EFFNET_DEVICE static float fold(float (&values)[8]) {
#pragma unroll
    for (int half = 4; half > 0; half /= 2) {
      const bool upper = (lane_id() & (4 * half)) != 0;
#pragma unroll
      for (int i = 0; i < half; ++i) {
        const float low = values[i], high = values[i + half];
        values[i] = (upper ? high : low) + shuffle_xor(upper ? low : high, 4 * half);
      }
    }
    return values[0];
  }

  SharedAddress pivots_;
  int row_warp_;
  float of_lane_[kColumnTiles][8] = {}, folded_[kColumnTiles] = {};
};

// The warps of split 0 add the results of the others, in order. This reuses the stages, which are spent.
template <int kColumnTiles>
EFFNET_DEVICE void join_splits(Accumulator (&result)[kWarpRowTiles][kColumnTiles], int row_warps, int row_warp,
                               int splits, int split) {
  constexpr int kPieces = 2 * kWarpRowTiles * kColumnTiles;
  const auto piece = [&](int i) { return result[i / 2 / kColumnTiles][i / 2 % kColumnTiles].value + i % 2 * 4; };
  const auto slot = [&](int of_split, int i) -> Four& {
    return shared_array<Four>()[(((of_split - 1) * row_warps + row_warp) * kPieces + i) * kWarpLanes + lane_id()];
  };
  sync_block();
  if (split > 0) {
#pragma unroll
    for (int i = 0; i < kPieces; ++i) slot(split, i) = {{piece(i)[0], piece(i)[1], piece(i)[2], piece(i)[3]}};
  }
  sync_block();
  if (split > 0) return;
#pragma unroll 1
  for (int other = 1; other < splits; ++other) {
#pragma unroll
    for (int i = 0; i < kPieces; ++i) {
      const Four theirs = slot(other, i);
#pragma unroll
      for (int k = 0; k < 4; ++k) piece(i)[k] += theirs[k];
    }
  }
}

// The register file bounds the block: 16 warps of 128 registers, or 12 of 168. Turing's copies take registers too.
template <class Op, int kColumnTiles>
__global__ void __launch_bounds__(kWarpLanes*(kColumnTiles <= 4 ? 16 : (kIsTuring ? kTuringRowWarps : 12)), 1)
    row_gemm_kernel(RowProblem p, RowTiling tiling) {
  constexpr int kColumns = 16 * kColumnTiles;
  const int lane = lane_id(), warp = threadIdx.x / kWarpLanes;
  const int splits = warp_uniform(blockDim.x / kWarpLanes / tiling.row_warps);
  const int row_warp = warp_uniform(warp % tiling.row_warps), split = warp_uniform(warp / tiling.row_warps);
  const int wide = p.wide_channels, narrow = p.narrow_channels, column_begin = blockIdx.x * kColumns;
  const int tile_rows = tiling.row_warps * kWarpRows, row_begin = blockIdx.y * tiling.tiles_per_block * tile_rows;
  const int row_end = min(p.rows, row_begin + tiling.tiles_per_block * tile_rows);

  const int stride = tiling.stride, weight_stride = Op::kWeightIsWideMajor ? padded_stride(kColumns) : stride;
  const SharedAddress wide_tile = warp_uniform(shared_memory()), weight_tile = wide_tile + tiling.weight_offset;
  const SharedAddress constants = wide_tile + tiling.constants_offset;

  // When a row tile's chunks divide the stages, a stage always holds the same weights, and they are fetched once.
  const bool weights_stay = tiling.stages % ceil_div(wide, tiling.chunk) == 0;
  const TileCopier<real16, 4> chunk_copier(tiling.chunk), column_copier(kColumns);
  const TileCopier<float> constant_copier(tiling.chunk);
  int fetch_row = row_begin, fetch_channel = 0, fetches = 0;
  const auto fetch = [&](int stage) {
    if (fetch_row < row_end) {
      chunk_copier.copy({wide_tile + stage, stride, tile_rows}, {p.wide, p.rows, wide}, fetch_row, fetch_channel);
      const bool new_channels = fetches++ < tiling.stages || !weights_stay;
      if (new_channels && Op::kWeightIsWideMajor) {
        column_copier.copy({weight_tile + stage, weight_stride, tiling.chunk}, {p.weight, wide, narrow}, fetch_channel,
                           column_begin);
      } else if (new_channels) {
        chunk_copier.copy({weight_tile + stage, weight_stride, kColumns}, {p.weight, narrow, wide}, column_begin,
                          fetch_channel);
      }
      if constexpr (Op::kGated) {
        Op::fetch_constants(p, constant_copier, {constants + stage, 2 * stride, tiling.constant_rows}, fetch_row,
                            fetch_channel, new_channels);
      }
      fetch_channel += tiling.chunk;
      if (fetch_channel >= wide) {
        fetch_channel = 0;
        fetch_row += tile_rows;
      }
      if constexpr (kIsTuring) chunk_copier.prefetch(tile_rows, {p.wide, row_end, wide}, fetch_row, fetch_channel);
    }
    commit_copies();
  };
  prefetch_array(p.weight, wide * narrow);
  wait_for_previous_kernel();
  for (int stage = 0; !kIsTuring && stage < tiling.stages - 1; ++stage) fetch(stage * tiling.stage_bytes);

  const TileView<Operand::a_mk> warp_wide(wide_tile + row_warp * kWarpRows * stride, stride);
  const TileView<Op::kWeightIsWideMajor ? Operand::b_kn : Operand::b_nk> weights(weight_tile, weight_stride);
  const SharedAddress lane_constants = pinned(constants + lane % 4 * int{sizeof(float2)});
  // Issuing copies stalls a warp. Every other warp of a scheduler therefore does so after its products and not before,
  // which keeps the tensor cores busy meanwhile.
  const bool fetches_late = !kIsTuring && warp_uniform(warp & 4) != 0 && tiling.stages > 2;
  const int last_stage = (tiling.stages - 1) * tiling.stage_bytes;
  int stage = 0, previous_stage = last_stage;
  ColumnMoments<kColumnTiles> moments(wide_tile + tiling.pivots_offset, row_warp);

  for (int tile_row = row_begin; tile_row < row_end; tile_row += tile_rows) {
    const int warp_row = tile_row + row_warp * kWarpRows;
    Accumulator result[kWarpRowTiles][kColumnTiles];
    int constant_row[2 * kWarpRowTiles] = {};
    if constexpr (Op::kGated) {
#pragma unroll
      for (int i = 0; i < 2 * kWarpRowTiles; ++i) {
        constant_row[i] = Op::constant_row(p, tile_row, warp_row + 8 * i + lane / 4);
      }
    } else {
      // No columns rather than a branch, after which the results would be moved from register to register.
      const int columns = p.addend != nullptr && split == 0 ? narrow - column_begin : 0;
#pragma unroll
      for (int m = 0; m < kWarpRowTiles; ++m)
        add_tiles(result[m], {p.addend, p.rows, narrow}, warp_row + 16 * m, column_begin, columns);
    }

    // The 16 channels from k on of the current stage.
    const auto multiply = [&](int k) {
      Fragment a[kWarpRowTiles], w[kColumnTiles];
#pragma unroll
      for (int m = 0; m < kWarpRowTiles; ++m) a[m] = warp_wide.load(stage, 16 * m, k);
#pragma unroll
      for (int n = 0; n < kColumnTiles; ++n) {
        w[n] = Op::kWeightIsWideMajor ? weights.load(stage, k, 16 * n) : weights.load(stage, 16 * n, k);
      }
#pragma unroll
      for (int m = 0; m < kWarpRowTiles; ++m) {
        if constexpr (Op::kGated) {
#pragma unroll
          for (int i = 0; i < 4; ++i) {
            const SharedAddress mine = lane_constants + stage + (k + i / 2 * 8) * int{sizeof(float)};
            a[m].pair[i] = Op::apply(p, a[m].pair[i], mine, 2 * stride, constant_row[2 * m + i % 2]);
          }
        }
#pragma unroll
        for (int n = 0; n < kColumnTiles; ++n) result[m][n].add_product(a[m], w[n]);
      }
    };
    for (int channel = 0; channel < wide; channel += tiling.chunk) {
      wait_for_copies(tiling.stages - 2);
      sync_block();  // this chunk has arrived, and every warp is done with the previous one
      if (!fetches_late) fetch(previous_stage);
      if constexpr (kIsTuring) sync_block();  // with one stage, that fetch was for this chunk
#pragma unroll 1
      for (int k = 16 * split; k < tiling.chunk; k += 16 * splits) multiply(k);
      if (fetches_late) fetch(previous_stage);
      previous_stage = stage;
      stage = stage == last_stage ? 0 : stage + tiling.stage_bytes;
    }

    if (splits > 1) {
      join_splits(result, tiling.row_warps, row_warp, splits, split);
      if (split > 0) break;
    }
    if (Op::kGated && tile_row == row_begin) moments.take_pivots(result);
#pragma unroll
    for (int n = 0; n < kColumnTiles; ++n) {
#pragma unroll
      for (int m = 0; m < kWarpRowTiles; ++m) {
        store_tile({p.out, p.rows, narrow}, warp_row + 16 * m, column_begin + 16 * n, result[m][n]);
      }
      if constexpr (Op::kGated) moments.add(result, n, p.rows - warp_row);
    }
  }
  let_next_kernel_start();

  if constexpr (Op::kGated) moments.write_part(p, tiling.row_warps, row_end - row_begin, split == 0);
}

template <class Op, int... kColumnTiles>
std::vector<RowVariant> row_variants() {
  return {{row_gemm_kernel<Op, kColumnTiles>, kColumnTiles, Op::kWeightIsWideMajor, Op::kGated}...};
}

}  // namespace effnet::kernels::cuda::fused
