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

#include "effnet/kernels/cuda/fused/slice_plan.h"
#include "effnet/kernels/cuda/fused/tiles.cuh"

namespace effnet::kernels::cuda::fused {

// The sizes of one variant: a warp's 16 x 16 tiles of channels and of the weight gradient's columns, and a block's
// rows.
template <int ChannelTiles, int GradTiles, int Rows = 64>
struct SliceTile {
  static constexpr int kChannelTiles = ChannelTiles, kGradTiles = GradTiles, kRows = Rows;
  // The register file bounds the block: 16 warps of 128 registers, or 8 of 255.
  static constexpr int kMostWarps = ChannelTiles == 1 && GradTiles <= 3 ? 16 : 8;
};

// What an Op sums: nothing, sums for each sample, or the two for batch norm about its Channel's `pivot`.
enum class SliceSums : uint8_t { none, per_sample, moments };

struct SliceElement {
  float product, wide_in[2];
  bool real;  // false in the rows that pad a tile, where the others are zero
};

struct SliceResult {
  float out, operand;
};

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

// What a warp holds in registers for its channels, and the arithmetic on one tile of rows.
template <class Op, class Tile>
class SliceWarp {
  static constexpr int kChannelTiles = Tile::kChannelTiles, kGradTiles = Tile::kGradTiles;
  static constexpr bool kWideMajor = Op::kWeightIsWideMajor;

 public:
  EFFNET_DEVICE SliceWarp(const SliceProblem& p, const SliceTiling& tiling, SharedAddress weights, int warp)
      : p_(p),
        tiling_(tiling),
        first_(warp * 16 * kChannelTiles),
        grad_begin_(blockIdx.z * 16 * kGradTiles),
        weights_(weights + first_ * (kWideMajor ? tiling.narrow_stride : 2),
                 kWideMajor ? tiling.narrow_stride : tiling.wide_stride),
        wide_(weights + tiling.weight_bytes + Tile::kRows * tiling.narrow_stride + 2 * first_, tiling.wide_stride),
        narrow_(weights + tiling.weight_bytes, tiling.narrow_stride),
        narrow_for_grad_(weights + tiling.weight_bytes + 2 * grad_begin_, tiling.narrow_stride) {
#pragma unroll
    for (int i = 0; i < 2 * kChannelTiles; ++i) {
      if (has_channel(i)) constants_[i] = Op::channel(p, channel(i));
    }
  }

  EFFNET_DEVICE void begin_sample(int sample) {
#pragma unroll
    for (int i = 0; i < 2 * kChannelTiles; ++i) {
      if (has_channel(i)) Op::begin_sample(p_, constants_[i], sample, channel(i));
    }
  }

  // The first 16 kRowTiles rows of a stage. Leaves `out` in the place of the first wide input.
  template <int kRowTiles, class AfterProduct>
  EFFNET_DEVICE void compute(int stage, int real_rows, bool is_first_tile, AfterProduct after_product) {
    Accumulator product[kChannelTiles][kRowTiles];
    if constexpr (Op::kMultiplies) multiply(stage, product);
    after_product();
    if constexpr (Op::kSumKind == SliceSums::moments) {
#pragma unroll
      for (int i = 0; i < 2 * kChannelTiles; ++i) {
        const float first_row = product[i / 2][0].value[i % 2 * 2];
        if (is_first_tile) constants_[i].pivot = shuffle(first_row, lane_id() & ~3);
      }
    }
    Fragment operand[kChannelTiles][kRowTiles];
#pragma unroll
    for (int m = 0; m < kChannelTiles; ++m) apply(stage, real_rows, m, product[m], operand[m]);
    if constexpr (kGradTiles > 0) add_to_weight_grad(stage, operand);
  }

  // The i-th block that touches a sample writes part i of its sums, and the last one also zeroes the unused parts.
  EFFNET_DEVICE void flush_sample_sums(int sample, int part, bool sample_ends) {
    const auto sum_at = [&](int of_part, int s, int c) -> float& {
      const unsigned row = (of_part * p_.shape.samples + sample) * Op::kSums + s;
      return p_.sample_sums[row * p_.shape.wide + c];
    };
#pragma unroll
    for (int m = 0; m < kChannelTiles; ++m) {
      const int c = summed_channel(m);
      const bool writes = writes_sums_of(c);
#pragma unroll
      for (int s = 0; s < Op::kSums; ++s) {
        const float sum = take_sum(m, s);
        if (writes) sum_at(part, s, c) = sum;
      }
#pragma unroll 1
      for (int unused = part + 1; sample_ends && writes && unused < tiling_.sum_parts; ++unused) {
        for (int s = 0; s < Op::kSums; ++s) sum_at(unused, s, c) = 0;
      }
    }
  }

  EFFNET_DEVICE void write_moments(int rows) {
#pragma unroll
    for (int m = 0; m < kChannelTiles; ++m) {
      const int c = summed_channel(m);
      const float pivot = lane_id() % 2 != 0 ? constants_[2 * m + 1].pivot : constants_[2 * m].pivot;
      const float sum = take_sum(m, 0), sum_of_squares = take_sum(m, 1);
      const Packet<double, 2> totals = unpivot(rows, pivot, sum, sum_of_squares);
      if (!writes_sums_of(c)) continue;
      p_.moments[2 * blockIdx.y * p_.shape.wide + c] = totals[0];
      p_.moments[(2 * blockIdx.y + 1) * p_.shape.wide + c] = totals[1];
    }
  }

  EFFNET_DEVICE void write_weight_grad() const {
    const int wide_tiles = ceil_div(p_.shape.wide, 16), narrow_tiles = tiling_.depth / 16;
#pragma unroll
    for (int m = 0; m < kChannelTiles; ++m) {
      const int row = (blockIdx.x * tiling_.slice + first_) / 16 + m, column = grad_begin_ / 16;
      const size_t first_tile = (blockIdx.y * wide_tiles + row) * narrow_tiles + column;
      float* const to = p_.weight_grad + first_tile * 256 + 4 * lane_id();
#pragma unroll
      for (int j = 0; j < kGradTiles; ++j) {
        if (row >= wide_tiles || column + j >= narrow_tiles) continue;
        const float* const v = grad_[m][j].value;
        write(to + 256 * j, Four{{v[0], v[1], v[2], v[3]}});
        write(to + 256 * j + 128, Four{{v[4], v[5], v[6], v[7]}});
      }
    }
  }

 private:
  // This thread's i-th channel.
  EFFNET_DEVICE int channel(int i) const { return blockIdx.x * tiling_.slice + first_ + 8 * i + lane_id() / 4; }
  // The same in every lane, as channels come in eights.
  EFFNET_DEVICE bool has_channel(int i) const {
    return static_cast<int>(blockIdx.x) * tiling_.slice + first_ + 8 * i < p_.shape.wide;
  }

  template <int kRowTiles>
  EFFNET_DEVICE void multiply(int stage, Accumulator (&product)[kChannelTiles][kRowTiles]) const {
#pragma unroll 2
    for (int k = 0; k < tiling_.depth; k += 16) {
      Fragment w[kChannelTiles], x[kRowTiles];
#pragma unroll
      for (int m = 0; m < kChannelTiles; ++m)
        w[m] = kWideMajor ? weights_.load(0, 16 * m, k) : weights_.load(0, k, 16 * m);
#pragma unroll
      for (int n = 0; n < kRowTiles; ++n) x[n] = narrow_.load(stage, 16 * n, k);
#pragma unroll
      for (int n = 0; n < kRowTiles; ++n) {
#pragma unroll
        for (int m = 0; m < kChannelTiles; ++m) product[m][n].add_product(w[m], x[n]);
      }
    }
  }

  template <int kRowTiles>
  EFFNET_DEVICE void apply(int stage, int real_rows, int m, const Accumulator (&product)[kRowTiles],
                           Fragment (&operand)[kRowTiles]) {
    Fragment in[kRowTiles][2] = {};
#pragma unroll
    for (int n = 0; n < kRowTiles; ++n) {
#pragma unroll
      for (int input = 0; input < Op::kWideInputs; ++input) {
        in[n][input] = wide_.load(stage, input * Tile::kRows + 16 * n, 16 * m);
      }
    }
    const int rows_left = pinned(real_rows - lane_id() % 4 * 2);
#pragma unroll
    for (int n = 0; n < kRowTiles; ++n) {
      Fragment out;
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const int row = 16 * n + i / 2 * 8, mine = 2 * m + i % 2;
        const uint32_t in0 = in[n][0].pair[i], in1 = in[n][1].pair[i];
        const SliceElement first{product[n].value[2 * i], {first_of(in0), first_of(in1)}, row < rows_left};
        const SliceElement second{product[n].value[2 * i + 1], {second_of(in0), second_of(in1)}, row + 1 < rows_left};
        const SliceResult a = Op::apply(constants_[mine], first, sums_[mine]);
        const SliceResult b = Op::apply(constants_[mine], second, sums_[mine]);
        out.pair[i] = pack_pair(a.out, b.out);
        operand[n].pair[i] = pack_pair(a.operand, b.operand);
      }
      wide_.store(stage, 16 * n, 16 * m, out);
    }
  }

  // Many gradient tiles go in groups of independent chains of mma. Surplus members of the last group repeat the last
  // columns, and are never stored.
  template <int kRowTiles>
  EFFNET_DEVICE void add_to_weight_grad(int stage, const Fragment (&operand)[kChannelTiles][kRowTiles]) {
    constexpr int kGroup = kGradTiles >= 12 ? 4 : 1;
#pragma unroll
    for (int j = 0; j < kGradTiles; j += kGroup) {
      if (grad_begin_ + 16 * j >= tiling_.grad_columns) break;
#pragma unroll
      for (int n = 0; n < kRowTiles; ++n) {
#pragma unroll
        for (int i = j; i < j + kGroup; ++i) {
          const int column = i == j ? 16 * i : min(16 * i, tiling_.depth - 16 - grad_begin_);
          const Fragment x = narrow_for_grad_.load(stage, 16 * n, column);
#pragma unroll
          for (int m = 0; m < kChannelTiles; ++m) grad_[m][i].add_product(operand[m][n], x);
        }
      }
    }
  }

  // Four lanes share two channels of tile m. Their even lanes get the total of the first, and the odd of the second.
  EFFNET_DEVICE float take_sum(int m, int s) {
    const bool odd = lane_id() % 2 != 0;
    const float first = sums_[2 * m][s], second = sums_[2 * m + 1][s];
    sums_[2 * m][s] = sums_[2 * m + 1][s] = 0;
    const float sum = (odd ? second : first) + shuffle_xor(odd ? first : second, 1);
    return sum + shuffle_xor(sum, 2);
  }
  EFFNET_DEVICE int summed_channel(int m) const { return channel(2 * m + lane_id() % 2); }
  EFFNET_DEVICE bool writes_sums_of(int c) const { return lane_id() % 4 < 2 && c < p_.shape.wide && blockIdx.z == 0; }

  // Copies, so that the compiler can see that they never change.
  const SliceProblem p_;
  const SliceTiling tiling_;
  int first_, grad_begin_;  // channel within the slice; column of the weight gradient
  TileView<kWideMajor ? Operand::a_mk : Operand::a_km> weights_;
  TileView<Operand::a_km> wide_;
  TileView<Operand::b_nk> narrow_;
  TileView<Operand::b_kn> narrow_for_grad_;
  typename Op::Channel constants_[2 * kChannelTiles] = {};
  float sums_[2 * kChannelTiles][Op::kSums > 0 ? Op::kSums : 1] = {};
  Accumulator grad_[kChannelTiles][kGradTiles > 0 ? kGradTiles : 1];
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
  const TileCopier<bf16, 4> wide_copier(tiling.slice);
  const TileCopier<bf16, Tile::kMostWarps == 16 ? 1 : 4> narrow_copier(tiling.depth);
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
      const auto fetch_narrow = [&](SharedAddress to, const bf16* from) {
        narrow_copier.copy({to + stage, narrow_stride, kRows}, {from, fetched.sample_end, narrow}, fetched.row, 0);
      };
      fetch_narrow(narrow_tile, p.narrow);
      if (Op::kCanContract && p.addend != nullptr) fetch_narrow(addend_tile, p.addend);
      fetched.advance(pixels);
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

  wait_for_previous_kernel();
  if constexpr (Op::kMultiplies && Op::kWeightIsWideMajor) {
    narrow_copier.copy({weights, narrow_stride, tiling.slice}, {p.weight, wide, narrow}, slice_begin, 0);
  } else if constexpr (Op::kMultiplies) {
    wide_copier.copy({weights, wide_stride, tiling.depth}, {p.weight, narrow, wide}, 0, slice_begin);
  }
  for (int tile = 0; tile < tiling.stages - 1; ++tile) fetch(tile, tile * tiling.stage_bytes);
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
  const bool copies_late = (warp & 4) != 0 && tiling.stages > 1;
  const int last_stage = (tiling.stages - 1) * tiling.stage_bytes;
  int stage = 0, previous_stage = last_stage;
  for (int tile = 0; tile < tile_count; ++tile) {
    const int rows_left = current.rows_left();
    if constexpr (kPerSample) {
      if (tile == 0 || rows_left == pixels) mine.begin_sample(current.sample);
    }
    wait_for_copies(tiling.stages - 2);
    sync_block();  // this tile has arrived, and every warp is done with the previous one
    const auto recycle_previous_stage_if = [&](bool now) {
      if (!now) return;
      if (tile > 0) store_wide(previous_stage);
      fetch(tile + tiling.stages - 1, previous_stage);
    };
    recycle_previous_stage_if(!copies_late);
    if (tiling.stages == 1) {  // there is no room to fetch ahead: that fetch was for this tile
      wait_for_copies<0>();
      sync_block();
    }

    const auto after_product = [&] { recycle_previous_stage_if(copies_late); };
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
