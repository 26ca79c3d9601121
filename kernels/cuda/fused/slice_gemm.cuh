// A GEMM in which a block owns a slice of the wide channels c and streams rows r past it.
//
//   product[c][r]     = sum over k of weight[c][k] narrow[r][k]                  (if Op::kMultiplies)
//   out, operand      = Op::apply(product, wide_in[r][c]),    and Op::kSums sums for each channel
//   wide_out[r][c]    = out
//   weight_grad[c][k] = sum over r of operand[c][r] narrow[r][k]                 (if kGradTiles > 0)
//   narrow_out[r][k]  = addend[r][k] + sum over c of out[r][c] weight[c][k]      (if one slice is all of c)
//
// Threads: the grid is (slice, range of row tiles, part of k in weight_grad). A warp owns 16 or 32 channels. The
//   product is computed transposed, so a thread sees only two channels of every 16: their constants and sums stay in
//   registers, and `operand` is already an A fragment.
// Bytes: each wide tensor crosses memory once. The narrow one comes once from memory, and then from L2.
#pragma once

#include "effnet/kernels/cuda/fused/slice_warp.cuh"

namespace effnet::kernels::cuda::fused {

// Walks the tiles of one sample after another.
template <int kRows>
struct SliceCursor {
  int sample, row, sample_end;

  EFFNET_DEVICE int rows_left() const { return sample_end - row; }
  EFFNET_DEVICE void advance(int pixels) {
    row += kRows;
    if (row >= sample_end) {
      ++sample;
      row = sample_end;
      sample_end += pixels;
    }
  }
};

template <class Op, class Tile>
__global__ void __launch_bounds__(kWarpLanes* Tile::kMostWarps, 1)
    slice_gemm_kernel(SliceProblem p, SliceTiling tiling) {
  constexpr int kRows = Tile::kRows;
  constexpr bool kPerSample = Op::kSumKind == SliceSums::per_sample;
  const int warp = warp_uniform(threadIdx.x / kWarpLanes), slice_begin = blockIdx.x * tiling.slice;
  const int wide = p.shape.wide, narrow = p.shape.narrow, pixels = p.shape.pixels;
  const int narrow_stride = tiling.narrow_stride, wide_stride = tiling.wide_stride;
  const SharedAddress weights = warp_uniform(shared_memory()), narrow_tile = weights + tiling.weight_bytes;
  const SharedAddress wide_tile = narrow_tile + kRows * narrow_stride, addend_tile = narrow_tile + tiling.addend_offset;
  const bool writes_outputs = blockIdx.z == 0;

  const int tiles_per_sample = ceil_div(pixels, kRows), first_tile = blockIdx.y * tiling.tiles_per_block;
  const int tile_count = min(tiling.tiles_per_block, p.shape.samples * tiles_per_sample - first_tile);
  const int first_sample = first_tile / tiles_per_sample;
  const int first_row = first_sample * pixels + first_tile % tiles_per_sample * kRows;
  SliceCursor<kRows> current{first_sample, first_row, (first_sample + 1) * pixels}, fetched = current, done = current;

  // A thread stores and refills the same 16-byte pieces of a wide tile, so no barrier is needed between the two.
  constexpr int kPieceStep = 16 / Tile::kChannelTiles, kPieces = kRows / kPieceStep;
  const TileCopier<real16, 4> wide_copier(tiling.slice);
  const TileCopier<real16, Tile::kMostWarps == 16 ? 1 : 4> narrow_copier(tiling.depth);
  const SharedAddress piece_address = pinned(wide_tile + wide_copier.first_row * wide_stride + 2 * wide_copier.column);
  const unsigned piece_index = pinned(wide_copier.first_row * wide + slice_begin + wide_copier.column);
  const int piece_row = pinned(slice_begin + wide_copier.column < wide ? wide_copier.first_row : pixels);
  const auto piece_at = [&](const SliceCursor<kRows>& tile, int r) {
    return piece_index + static_cast<unsigned>(tile.row + r) * wide;
  };

  const auto fetch = [&](int tile, int stage) {
    if (tile < tile_count) {
#pragma unroll
      for (int i = 0; i < Op::kWideInputs * kPieces; ++i) {
        const int input = i / kPieces, r = i % kPieces * kPieceStep;
        copy_async(piece_address + stage + (input * kRows + r) * wide_stride, p.wide_in[input] + piece_at(fetched, r),
                   r < fetched.rows_left() - piece_row);
      }
      narrow_copier.template copy<Op::kCanContract>({narrow_tile + stage, narrow_stride, kRows},
                                                    {p.narrow, fetched.sample_end, narrow}, fetched.row, 0,
                                                    {p.addend, tiling.addend_offset});
      fetched.advance(pixels);
      if (kIsTuring && tile + 1 < tile_count) {
#pragma unroll
        for (int i = 0; i < Op::kWideInputs * kPieces; ++i) {
          const int r = i % kPieces * kPieceStep;
          prefetch_if(r < fetched.rows_left() - piece_row, p.wide_in[i / kPieces] + piece_at(fetched, r));
        }
        narrow_copier.prefetch(kRows, {p.narrow, fetched.sample_end, narrow}, fetched.row, 0);
      }
    }
    commit_copies();
  };

  const auto store_wide = [&](int stage) {
    if (p.wide_out == nullptr || !writes_outputs) return;
    uint4 pieces[kPieces];
#pragma unroll
    for (int i = 0; i < kPieces; ++i) pieces[i] = shared<uint4>(piece_address + stage + i * kPieceStep * wide_stride);
#pragma unroll
    for (int i = 0; i < kPieces; ++i) {
      store_if(i * kPieceStep < done.rows_left() - piece_row, p.wide_out + piece_at(done, i * kPieceStep), pieces[i]);
    }
  };

  prefetch_array(p.weight, wide * narrow);  // without a product, for the GEMM that follows
  wait_for_previous_kernel();
  if constexpr (Op::kMultiplies && Op::kWeightIsWideMajor) {
    narrow_copier.copy({weights, narrow_stride, tiling.slice}, {p.weight, wide, narrow}, slice_begin, 0);
  } else if constexpr (Op::kMultiplies) {
    wide_copier.copy({weights, wide_stride, tiling.depth}, {p.weight, narrow, wide}, 0, slice_begin);
  }
  const int stages = kIsTuring ? 1 : tiling.stages;
  for (int tile = 0; tile < stages - 1; ++tile) fetch(tile, tile * tiling.stage_bytes);
  SliceWarp<Op, Tile> mine(p, tiling, weights, warp);

  // The warps share out the 16 x 16 tiles of narrow_out, and read `out` back from shared memory.
  const auto contract_to_narrow = [&](int stage) {
    const TileView<Operand::a_mk> all_wide(wide_tile, wide_stride), addend(addend_tile, narrow_stride);
    const TileView<Operand::b_kn> all_weights(weights, narrow_stride);
    for (int job = warp; job < kRows / 16 * (tiling.depth / 16); job += blockDim.x / kWarpLanes) {
      const int row = job % (kRows / 16) * 16, column = job / (kRows / 16) * 16;
      Accumulator result;
      if (p.addend != nullptr) result = widen(addend.load(stage, row, column));
#pragma unroll 3
      for (int c = 0; c < tiling.slice; c += 16) {
        result.add_product(all_wide.load(stage, row, c), all_weights.load(0, c, column));
      }
      store_tile({p.narrow_out, current.sample_end, narrow}, current.row + row, column, result);
    }
  };

  // Issuing copies stalls a warp. Every other warp of a scheduler therefore does so after its product and not before,
  // which keeps the tensor cores busy meanwhile.
  const bool copies_late = (warp & 4) != 0 && stages > 1;
  const int last_stage = (stages - 1) * tiling.stage_bytes;
  int stage = 0, previous_stage = last_stage;
  for (int tile = 0; tile < tile_count; ++tile) {
    const int rows_left = current.rows_left();
    if constexpr (kPerSample) {
      if (tile == 0 || rows_left == pixels) mine.begin_sample(current.sample);
    }
    wait_for_copies(stages - 2);
    sync_block();  // this tile has arrived, and every warp is done with the previous one
    const auto recycle_previous_stage_if = [&](bool now) {
      if (!now) return;
      if (tile > 0) store_wide(previous_stage);
      fetch(tile + stages - 1, previous_stage);
    };
    recycle_previous_stage_if(!copies_late);
    if (stages == 1) {  // there is no room to fetch ahead: that fetch was for this tile
      wait_for_copies<0>();
      sync_block();
    }

    const auto after_product = [&] { recycle_previous_stage_if(copies_late); };
    // A sample's last tile is often nearly empty: 14 x 14 pixels leave 4 rows.
    // NOLINTNEXTLINE(bugprone-branch-clone): the branches are equal only for tiles of 16 rows
    if (kPerSample && kRows > 16 && rows_left <= 16) {
      mine.template compute<1>(stage, rows_left, tile == 0, after_product);
    } else {
      mine.template compute<kRows / 16>(stage, rows_left, tile == 0, after_product);
    }

    if (Op::kCanContract && p.narrow_out != nullptr) {
      sync_block();
      if (writes_outputs) contract_to_narrow(stage);
    }
    if constexpr (kPerSample) {
      if (rows_left <= kRows || tile == tile_count - 1) {
        const int part = blockIdx.y - current.sample * tiles_per_sample / tiling.tiles_per_block;
        mine.flush_sample_sums(current.sample, part, rows_left <= kRows);
      }
    }
    done = current;
    current.advance(pixels);
    previous_stage = stage;
    stage = stage == last_stage ? 0 : stage + tiling.stage_bytes;
  }
  let_next_kernel_start();

  sync_block();
  store_wide(previous_stage);
  if constexpr (Op::kSumKind == SliceSums::moments) mine.write_moments(current.row - first_row);
  if (Tile::kGradTiles > 0 && p.weight_grad != nullptr) mine.write_weight_grad();
}

template <class Op, class Tile>
SliceVariant slice_variant(int most_narrow = kAnyNarrow) {
  return {.kernel = slice_gemm_kernel<Op, Tile>,
          .most_narrow = most_narrow,
          .channel_tiles = Tile::kChannelTiles,
          .grad_tiles = Tile::kGradTiles,
          .tile_rows = Tile::kRows,
          .most_warps = Tile::kMostWarps,
          .multiplies = Op::kMultiplies,
          .weight_is_wide_major = Op::kWeightIsWideMajor,
          .can_contract = Op::kCanContract,
          .wide_inputs = Op::kWideInputs,
          .stages = Op::kStages};
}

// For a pass with a weight gradient: the smallest variant whose registers hold a warp's rows of it. The last one's
// short tiles are for layers whose narrow rows would fill shared memory.
template <class ShallowOp, class DeepOp>
std::vector<SliceVariant> gradient_variants() {
  return {slice_variant<ShallowOp, SliceTile<1, 3>>(kMemoryBoundNarrow), slice_variant<ShallowOp, SliceTile<2, 7>>(112),
          slice_variant<DeepOp, SliceTile<1, 12>>(192), slice_variant<DeepOp, SliceTile<1, 20>>(),
          slice_variant<DeepOp, SliceTile<1, 20, 16>>()};
}

}  // namespace effnet::kernels::cuda::fused
