// Expand 1 x 1 and depthwise k x k in one kernel. The expanded tensor E exists only in registers.
//
//   E[y,x,c] = SiLU(bias1[c] + sum over i of W[c,i] X[y,x,i]), and 0 outside the image     (without expansion, E = X)
//   D[y,x,c] = SiLU(bias2[c] + sum over (u,v) of w[u,v,c] E[y*s+u-top, x*s+v-left, c])
//   sums[sample,part,c] = the sum of D over one part of the image, before D is rounded
//
// Rows are cut into strips of a few outputs. A block takes four strips, of any samples, and a range of rows; each warp
// takes 16 channels of them. The product is computed transposed, channels by pixels, with the pixels so ordered that
// mma hands lane l the channels 2 (l / 4) and the next, of all the columns of strip l % 4. That is just what the
// convolution needs: the thread walks down the rows, adding each into its unfinished output rows. Both channels share
// a register as fp16.
//
// D is written once. X comes from memory once, and from L2 once for each block of channels. Instruction issue, not
// memory, sets the speed.
#pragma once

#include "effnet/kernels/cuda/folded/block.cuh"

namespace effnet::kernels::cuda::folded {

// Where a strip gets the columns of E that lie beside its own.
enum class Halo : uint8_t {
  recomputed,  // it works them out too; suits any shape
  shuffled,    // from the neighbouring lanes; two or four strips must span the image, with pad_left = k / 2
  none         // the same with one strip: they are all padding, and their multiply-adds are left out
};

// Exact strips cover the input and the output with no column to spare, so none is tested. Steps is the number of
// 16-channel steps of the product, or 0 if it is known only at run time.
template <int Kernel, int Stride, bool Expands, int Columns, Halo Source, bool Exact = false, int Steps = 0>
struct StripTile {
  static constexpr int kKernel = Kernel, kStride = Stride, kColumns = Columns, kSteps = Steps;
  static constexpr bool kExpands = Expands, kExact = Exact;
  static constexpr Halo kHalo = Source;
  static constexpr int kWindow = (Columns - 1) * Stride + Kernel;  // the columns of E that a strip uses
  // It computes kInColumns of them, from kMargin on.
  static constexpr int kMargin = Source == Halo::recomputed ? 0 : Kernel / 2;
  static constexpr int kInColumns = Source == Halo::recomputed ? kWindow : Columns * Stride;
  static constexpr int kColumnPairs = ceil_div(kInColumns, 2);  // one mma covers two columns of four strips
  static constexpr int kReach = (Kernel - 1) / Stride + 1;      // the output rows that one input row touches
  static constexpr int kUnroll = Steps != 0 ? Steps : (kColumnPairs <= 4 ? 4 : 2);
  // 128, 168 or 255 registers. Turing needs more, as its copies pass through them.
  static constexpr int kResidentThreads = (Kernel == 5 && Columns > 8 ? 384 : 512) - (kIsTuring ? 128 : 0);
};

// One row of four strips in shared memory, in bytes. In units of 16 bytes a pixel is odd and a strip is twice an odd
// number, so the eight pixels of an ldmatrix miss each other's banks.
struct RowLayout {
  int pixel, strip, row;
  EFFNET_HOST_DEVICE constexpr RowLayout(int steps, int column_pairs)
      : pixel(16 * (2 * steps + 1)), strip(32 * ((column_pairs * (2 * steps + 1)) | 1)), row(4 * strip) {}
};

struct Strip {
  int sample, index, in_x;
  int first, end;  // which of its computed columns lie inside the image
};

template <class T>
EFFNET_DEVICE Strip strip_at(const WidenPlan& plan, unsigned number) {
  const Window& w = plan.window;
  const int sample = number / plan.strips, index = number % plan.strips;
  const int in_x = index * T::kColumns * T::kStride - w.pad_left + T::kMargin;
  return {sample, index, in_x, max(0, -in_x), sample < w.batch ? min(T::kInColumns, w.width - in_x) : 0};
}

// One row of E before its activation. z[pair] holds the first channel's columns 2 pair and the next, then the second's.
template <class T>
EFFNET_DEVICE void expand_row(float (&z)[T::kColumnPairs][4], const float (&bias)[4], SharedAddress lane_weights,
                              SharedAddress lane_pixel, int steps, const RowLayout& layout) {
  const auto step = [&](int k) {
    const Fragment weights = as_fragment(shared<uint4>(lane_weights + k * kTileBytes));
#pragma unroll
    for (int pair = 0; pair < T::kColumnPairs; pair += 2) {
      const SharedAddress at = lane_pixel + 32 * k + 2 * pair * layout.pixel;
      if (pair + 1 < T::kColumnPairs) {
        const Fragment x = load_matrices(at);
        mma_16x8x16<f16>(z[pair], weights, x.pair[0], x.pair[1]);
        mma_16x8x16<f16>(z[pair + 1], weights, x.pair[2], x.pair[3]);
      } else {
        const uint2 x = load_two_matrices(at);  // the unused addresses end at most two pixels past the ring
        mma_16x8x16<f16>(z[pair], weights, x.x, x.y);
      }
    }
  };
#pragma unroll
  for (int i = 0; i < 4 * T::kColumnPairs; ++i) z[i / 4][i % 4] = bias[i % 4];
  step(0);  // outside the loop, so that the bias is an operand and is never copied
#pragma unroll T::kUnroll
  for (int k = 1; k < steps; ++k) step(k);
}

// Activates that row, zeroes what is padding, and completes the strip's window.
template <class T, class Act>
EFFNET_DEVICE void activate_row(uint32_t (&e)[T::kWindow], const float (&z)[T::kColumnPairs][4], const Strip& strip,
                                int strips, Bounds bounds) {
#pragma unroll
  for (int x = 0; x < T::kInColumns; ++x) {
    const float first = z[x / 2][x % 2], second = z[x / 2][x % 2 + 2];
    e[T::kMargin + x] = T::kExpands ? pack_pair<f16>(Act(bounds, first).value(), Act(bounds, second).value())
                                    : pack_pair<f16>(first, second);
  }
  if constexpr (T::kExpands && !T::kExact) {  // without expansion, X's zeros pass through
#pragma unroll
    for (int x = 0; x < T::kInColumns; ++x) {
      const bool is_left = T::kHalo == Halo::recomputed && x < T::kKernel - 1 && x < strip.first;
      if (x >= strip.end || is_left) e[T::kMargin + x] = 0;
    }
  }
  if constexpr (T::kHalo == Halo::shuffled) {
#pragma unroll
    for (int x = 0; x < T::kMargin; ++x) {
      const uint32_t left = shuffle_by(e[x + T::kInColumns], -1);
      e[x] = strip.index > 0 ? left : 0;
    }
#pragma unroll
    for (int x = T::kMargin + T::kInColumns; x < T::kWindow; ++x) {
      const uint32_t right = shuffle_by(e[x - T::kInColumns], 1);
      e[x] = strip.index < strips - 1 ? right : 0;
    }
  }
}

// to = from + one row of the filter applied to one row of E
template <class T>
EFFNET_DEVICE void convolve_row(uint32_t (&to)[T::kColumns], const uint32_t (&from)[T::kColumns],
                                const uint32_t (&weight)[T::kKernel], const uint32_t (&e)[T::kWindow]) {
#pragma unroll
  for (int x = 0; x < T::kColumns; ++x) to[x] = from[x];
#pragma unroll
  for (int v = 0; v < T::kKernel; ++v) {
#pragma unroll
    for (int x = 0; x < T::kColumns; ++x) {
      const int at = x * T::kStride + v;
      const bool is_own = at >= T::kMargin && at < T::kMargin + T::kInColumns;
      if (T::kHalo != Halo::none || is_own) to[x] = fma_halves(weight[v], e[at], to[x]);
    }
  }
}

// Brings the block's four strips into shared memory, a stage of rows at a time. Eight lanes of each warp fetch one
// strip. Its row is contiguous in X; in shared memory each pixel is padded.
class StripFetcher {
 public:
  EFFNET_DEVICE StripFetcher(const WidenPlan& plan, const RowLayout& layout, const Strip& strip, const f16* x, int row)
      : first_piece_(pinned(strip.first * plan.pieces.value + 8 * static_cast<int>(threadIdx.x / 32) + lane_id() % 8)),
        end_piece_(pinned(strip.end * plan.pieces.value)),
        strip_offset_(pinned(lane_id() / 8 * layout.strip)),
        source_(x + ((int64_t{strip.sample} * plan.window.height + row) * plan.window.width + strip.in_x) *
                        plan.in_channels) {}

  EFFNET_DEVICE void fetch(const WidenPlan& plan, const RowLayout& layout, int rows_left, SharedAddress stage) {
    const int count = min(plan.stage_rows, rows_left), pitch = plan.window.width * plan.in_channels;
    const int pixel_padding = layout.pixel - 16 * plan.pieces.value;
    if (count <= 0) return;
#pragma unroll 1
    for (int i = first_piece_; i < end_piece_; i += 8 * plan.warps) {
      SharedAddress to = stage + strip_offset_ + 16 * i + i / plan.pieces * pixel_padding;
      const f16* from = offset(source_, 8, i);
      copy_async(to, from, true);
#pragma unroll 1
      for (int row = 1; row < count; ++row) copy_async(to += layout.row, from += pitch, true);
    }
    commit_copies();
    source_ += plan.stage_rows * pitch;
  }

 private:
  int first_piece_, end_piece_, strip_offset_;
  const f16* source_;
};

template <class T, class Act>
__global__ void __launch_bounds__(T::kResidentThreads, 1)
    expand_depthwise(const WidenPlan plan, const WidenArguments args) {
  constexpr int kKernel = T::kKernel, kStride = T::kStride, kColumns = T::kColumns, kReach = T::kReach;
  const Window& w = plan.window;
  const int lane = lane_id(), warp = threadIdx.x / kWarpLanes;
  const int steps = T::kSteps != 0 ? T::kSteps : ceil_div(plan.in_channels, 16);
  const RowLayout layout(steps, T::kColumnPairs);
  const unsigned place = blockIdx.x / plan.channel_blocks, range = place % plan.ranges;
  const unsigned first_strip = place / plan.ranges * 4;
  const int group = blockIdx.x % plan.channel_blocks * plan.warps + warp, channel = 16 * group + lane / 4 * 2;
  const bool idle = warp_uniform(16 * group >= w.channels) != 0;  // such a warp only helps to fetch

  // Rows are counted from the top of the padding, so row r is tap r - y * stride of output row y.
  const int out_begin = range * plan.range_rows, out_rows = min(plan.range_rows, w.out_height - out_begin);
  const int row_begin = max(out_begin * kStride, w.pad_top), row_end = (out_begin + out_rows - 1) * kStride + kKernel;
  const int image_end = min(row_end, w.height + w.pad_top);

  const SharedAddress ring = shared_memory(), ring_end = ring + plan.ring_bytes;
  const SharedAddress lane_weights = pinned(ring_end + warp * steps * kTileBytes + 16 * lane);
  for (int k = 0; k < steps; ++k) {
    copy_async(lane_weights + k * kTileBytes, args.expand + (group * steps + k) * kWarpLanes + lane, !idle);
  }
  const int channel_pair = channel < w.channels ? channel / 2 : 0, channel_pairs = w.channels / 2;
  const float2 biases = args.expand_bias[channel_pair];
  uint32_t weight[kKernel][kKernel], bias_row[kColumns];
#pragma unroll
  for (int tap = 0; tap < kKernel * kKernel; ++tap) {
    weight[tap / kKernel][tap % kKernel] = args.depthwise[tap * channel_pairs + channel_pair];
  }
#pragma unroll
  for (int x = 0; x < kColumns; ++x) bias_row[x] = args.depthwise[kKernel * kKernel * channel_pairs + channel_pair];
  for (SharedAddress at = ring + 16 * threadIdx.x; at < ring_end; at += 16 * blockDim.x) shared<uint4>(at) = {};
  // mma wants four registers; unpinned, the copies would be made again for every row.
  const float expand_bias[4] = {biases.x, pinned(biases.x), biases.y, pinned(biases.y)};

  StripFetcher fetcher(plan, layout, strip_at<T>(plan, first_strip + lane / 8), args.x, row_begin - w.pad_top);
  // Column n of an mma is column n % 2 of strip n / 2.
  const int lane_pixel =
      pinned(lane % 8 / 2 * layout.strip + (lane % 2 + lane / 16 * 2) * layout.pixel + lane / 8 % 2 * 16);

  const Strip own = strip_at<T>(plan, first_strip + lane % 4);
  const bool has_output = channel < w.channels && own.sample < w.batch;
  const int out_x = own.index * kColumns, real_columns = pinned(has_output ? w.out_width - out_x : 0);
  f16* out = args.d + ((int64_t{own.sample} * w.out_height + out_begin) * w.out_width + out_x) * w.channels + channel;
  float2 sum = {};
  const auto write_row = [&](const uint32_t(&finished)[kColumns]) {
    f16* to = out;
#pragma unroll
    for (int x = 0; x < kColumns; ++x, to += w.channels) {
      const float2 h = floats_of_halves(finished[x]),
                   d = {Act(args.bounds, h.x).value(), Act(args.bounds, h.y).value()};
      store_if((T::kExact ? 0 : x) < real_columns, to, pack_pair<f16>(d.x, d.y));
      if (T::kExact || x < real_columns) sum = {sum.x + d.x, sum.y + d.y};
    }
    out += w.out_width * w.channels;
  };

  // rows[age] is output row r / stride - age. A row r of phase 0 ages them all, and finishes the oldest.
  uint32_t rows[kReach][kColumns];
#pragma unroll
  for (int i = 0; i < kReach * kColumns; ++i) rows[i / kColumns][i % kColumns] = bias_row[0];
  const auto in_range = [&](unsigned row, int age) {
    return row / kStride - age - out_begin < static_cast<unsigned>(out_rows);
  };
  const auto add_row = [&](int row, int phase, const uint32_t(&e)[T::kWindow]) {
#pragma unroll
    for (int age = (kKernel - 1 - phase) / kStride; age >= 0; --age) {
      const bool worth_testing = age == kReach - 1 || kReach > 2;
      if (worth_testing && !in_range(row, age)) continue;
      const auto& before = phase > 0 ? rows[age] : (age > 0 ? rows[age - 1] : bias_row);
      convolve_row<T>(rows[age], before, weight[age * kStride + phase], e);
      if (age == kReach - 1) write_row(rows[age]);
    }
  };

  sync_block();  // the ring is zero
  begin_dependent_work();
  SharedAddress stage = warp_uniform(ring), next_stage = stage + plan.stage_rows * layout.row;
  fetcher.fetch(plan, layout, image_end - row_begin, stage);
#pragma unroll 1
  for (int first_row = row_begin; first_row < image_end; first_row += plan.stage_rows) {
    wait_for_copies<0>();
    sync_block();  // this stage has arrived, and every warp is done with the other
    fetcher.fetch(plan, layout, image_end - first_row - plan.stage_rows, next_stage);
    const int end_row = idle ? 0 : min(first_row + plan.stage_rows, image_end);
    SharedAddress pixels = stage + lane_pixel;
#pragma unroll 1
    for (int row = first_row; row < end_row; ++row, pixels += layout.row) {
      float z[T::kColumnPairs][4];
      uint32_t e[T::kWindow];
      expand_row<T>(z, expand_bias, lane_weights, pixels, steps, layout);
      activate_row<T, Act>(e, z, own, plan.strips, args.bounds);
      if (row % kStride == 0) {  // two calls, so that the phase is a constant in each
        add_row(row, 0, e);
      } else {
        add_row(row, 1, e);
      }
    }
    const SharedAddress spent = stage;
    stage = next_stage;
    next_stage = spent;
  }
  // The padding below the image adds nothing, but still ages the rows.
#pragma unroll 1
  for (int row = round_up(max(row_begin, image_end), kStride); row < row_end; row += kStride) {
    if (in_range(row, kReach - 1)) write_row(rows[kReach - 2]);
#pragma unroll
    for (int i = (kReach - 1) * kColumns - 1; i >= 0; --i) {
      rows[i / kColumns][i % kColumns] = i >= kColumns ? rows[i / kColumns - 1][i % kColumns] : bias_row[0];
    }
  }

  for (int step = 1; step < plan.joined_strips; step *= 2) {
    sum = {sum.x + shuffle_xor(sum.x, step), sum.y + shuffle_xor(sum.y, step)};
  }
  const int part = (range * plan.strips + own.index) >> (plan.joined_strips / 2);  // divides by 1, 2 or 4
  if (args.sums != nullptr && has_output && (own.index & (plan.joined_strips - 1)) == 0) {
    *reinterpret_cast<float2*>(args.sums + (int64_t{own.sample} * plan.parts + part) * w.channels + channel) = sum;
  }
}

}  // namespace effnet::kernels::cuda::folded
