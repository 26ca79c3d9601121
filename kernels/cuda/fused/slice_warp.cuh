// One warp's arithmetic in slice_gemm.cuh, and the Op that makes a pass of it. An Op has:
//
//   kMultiplies, kWeightIsWideMajor   whether there is a product, and how its weight lies
//   kWideInputs, kSums, kSumKind      how many wide tensors it reads, and what it sums for each channel
//   kCanContract, kStages             whether it may give narrow_out, and how deep a pipeline it wants
//   Channel, channel()                the constants of a channel; with sums for each sample, also begin_sample()
//   apply()                           from one SliceElement to its SliceResult and sums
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

// What a warp holds in registers for its channels, and the arithmetic on one tile of rows.
template <class Op, class Tile>
class SliceWarp {
  static constexpr int kChannelTiles = Tile::kChannelTiles, kGradTiles = Tile::kGradTiles;
  static constexpr bool kWideMajor = Op::kWeightIsWideMajor;

 public:
  // `weights` is the start of the block's shared memory.
  EFFNET_DEVICE SliceWarp(const SliceProblem& p, const SliceTiling& tiling, SharedAddress weights, int warp)
      : p_(p),
        tiling_(tiling),
        first_(warp * 16 * kChannelTiles),
        grad_begin_(blockIdx.z * 16 * kGradTiles),
        weights_(weights + first_ * (kWideMajor ? tiling.narrow_stride : 2),
                 kWideMajor ? tiling.narrow_stride : tiling.wide_stride),
        wide_(weights + tiling.weight_bytes + Tile::kRows * tiling.narrow_stride + 2 * first_, tiling.wide_stride),
        narrow_(weights + tiling.weight_bytes, tiling.narrow_stride) {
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
        const SliceElement first{
            product[n].value[2 * i], {first_of<real16>(in0), first_of<real16>(in1)}, row < rows_left};
        const SliceElement second{
            product[n].value[2 * i + 1], {second_of<real16>(in0), second_of<real16>(in1)}, row + 1 < rows_left};
        const SliceResult a = Op::apply(p_, constants_[mine], first, sums_[mine]);
        const SliceResult b = Op::apply(p_, constants_[mine], second, sums_[mine]);
        out.pair[i] = pack_pair<real16>(a.out, b.out);
        operand[n].pair[i] = pack_pair<real16>(a.operand, b.operand);
      }
      wide_.store(stage, 16 * n, 16 * m, out);
    }
  }

  // Many gradient tiles go in groups of independent chains of mma. Surplus members of the last group repeat the last
  // columns, and are never stored.
  template <int kRowTiles>
  EFFNET_DEVICE void add_to_weight_grad(int stage, const Fragment (&operand)[kChannelTiles][kRowTiles]) {
    constexpr int kGroup = kGradTiles >= 12 ? 4 : 1;
    const TileView<Operand::b_kn> narrow(shared_memory() + tiling_.weight_bytes + 2 * grad_begin_,
                                         tiling_.narrow_stride);
#pragma unroll
    for (int j = 0; j < kGradTiles; j += kGroup) {
      if (grad_begin_ + 16 * j >= tiling_.grad_columns) break;
#pragma unroll
      for (int n = 0; n < kRowTiles; ++n) {
#pragma unroll
        for (int i = j; i < j + kGroup; ++i) {
          const int column = i == j ? 16 * i : min(16 * i, tiling_.depth - 16 - grad_begin_);
          const Fragment x = narrow.load(stage, 16 * n, column);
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
  typename Op::Channel constants_[2 * kChannelTiles] = {};
  float sums_[2 * kChannelTiles][Op::kSums > 0 ? Op::kSums : 1] = {};
  Accumulator grad_[kChannelTiles][kGradTiles > 0 ? kGradTiles : 1];
};

}  // namespace effnet::kernels::cuda::fused
