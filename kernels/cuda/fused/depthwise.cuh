// What the depthwise kernels share: a thread's place in the plan of depthwise_plan.h, the staging of rows in shared
// memory, and the sums of a block.
#pragma once

#include <algorithm>

#include "effnet/kernels/cuda/fused/depthwise_plan.h"
#include "effnet/kernels/cuda/fused/values.cuh"

namespace effnet::kernels::cuda::fused {

// The sizes of one variant, which are fixed at compile time so that a thread's window can live in registers.
template <int Size, int Stride, int Lanes, int Columns, int Stages, int Warps, int Together, bool WholeRow = false>
struct DepthwiseTile {
  static constexpr int kSize = Size, kStride = Stride;
  static constexpr int kLanes = Lanes;                         // channels of a thread: 1 or 2
  static constexpr int kColumns = Columns;                     // of D, in a strip
  static constexpr int kStages = kIsTuring ? 1 : Stages;       // steps in the ring buffer
  static constexpr int kResidentThreads = Warps * kWarpLanes;  // on a multiprocessor; this caps the registers
  static constexpr int kTogether = Together;                   // the most warps side by side in a block
  static constexpr int kWarpsDown = Together > 1 ? 1 : 4;
  static constexpr int kWarpSlots = kWarpLanes * Lanes;
  static constexpr int kColumnBytes = kWarpSlots * sizeof(real16);  // in shared memory
  static constexpr int kReach = ceil_div(Size, Stride);             // rows of D that one row of E touches
  // When one strip is the whole row (stride 1, centred padding), this many columns at each end of its window are
  // always padding, and the work on them is left out.
  static constexpr int kMargin = WholeRow ? Size / 2 : 0;

  using Values = Packet<float, Lanes>;

  // SumBytes is for one slot.
  template <int StageBytes, int SumBytes, class Pass>
  static DepthwiseVariant<Pass> variant(DepthwiseKernel<Pass> kernel, Suits suits) {
    constexpr int kSums = SumBytes * kWarpSlots, kWarps = kTogether * kWarpsDown;
    static_assert(kWarps * std::max(StageBytes, kSums) <= 64 * 1024, "must fit Turing");
    static_assert(kWarps * Stages * StageBytes <= 99 * 1024, "must fit every card from sm_80 on");
    return {kernel,     suits,     kSize,      kStride, kColumns,   WholeRow,
            kWarpSlots, kTogether, kWarpsDown, Stages,  StageBytes, kSums};
  }
};

template <DepthwiseInput kInput>
using ElementOf = std::conditional_t<kInput == DepthwiseInput::stem, f16, real16>;

template <class Tile, class Element = real16>
EFFNET_DEVICE typename Tile::Values load_staged(SharedAddress from) {
  if constexpr (Tile::kLanes == 1) {
    return {{first_of<Element>(shared<uint16_t>(from))}};
  } else {
    const uint32_t pair = shared<uint32_t>(from);
    return {{first_of<Element>(pair), second_of<Element>(pair)}};
  }
}

// Writes a thread's channels to column x of a strip that starts at `strip`.
template <int kLanes>
EFFNET_DEVICE void store_column_if(bool condition, real16* strip, int x, int channels,
                                   const Packet<float, kLanes>& from) {
  real16* const to = x > 0 ? offset(strip, x, channels) : strip;
  if constexpr (kLanes == 1) {
    store_if(condition, to, static_cast<uint16_t>(pack_pair<real16>(from[0], 0.F)));
  } else {
    store_if(condition, to, pack_pair<real16>(from[0], from[1]));
  }
}

// Moves each row of a window in registers one step on, and clears the newest.
template <class Values, int kRows, int kColumns>
EFFNET_DEVICE void age_rows(Values (&rows)[kRows][kColumns]) {
#pragma unroll
  for (int age = kRows - 1; age >= 0; --age) {
#pragma unroll
    for (int x = 0; x < kColumns; ++x) rows[age][x] = age > 0 ? rows[age - 1][x] : Values{};
  }
}

// A place in the tall image.
struct StepCursor {
  int position, step;  // counted from the top of the batch, and from the top of the image

  EFFNET_DEVICE StepCursor(int first, const DepthwiseSplit& split)
      : position(first), step(first % split.steps_per_image) {}
  EFFNET_DEVICE void advance(const DepthwiseSplit& split) {
    ++position;
    if (++step == split.steps_per_image) step = 0;
  }
};

// Step i of an image starts at row i * rows_per_step + first_row of a tensor that is `height` rows high. Returns the
// first real row at or after `position`, counted through the batch. Real rows follow each other in memory, so from
// there a pointer only has to move on by one row at a time.
EFFNET_DEVICE int first_real_row(int position, const DepthwiseSplit& split, int rows_per_step, int first_row,
                                 int height) {
  const int y = position % split.steps_per_image * rows_per_step + first_row;
  return position / split.steps_per_image * height + min(max(y, 0), height);
}

// The part of the layer that the calling thread owns.
template <class Tile>
struct DepthwiseShare {
  int lane, first_slot;  // the first slot of the warp
  int strips, channels;  // of the layer
  int strip, channel;    // strip >= strips for the spare threads of a row's last block
  int begin, end;        // the steps whose results this warp writes
  int start;             // where it starts to read, to fill its window of rows

  EFFNET_DEVICE DepthwiseShare(const Window& w, const DepthwiseSplit& split)
      : lane(lane_id()),
        first_slot((blockIdx.x * blockDim.x + threadIdx.x - lane) * Tile::kLanes),
        strips(split.strips),
        channels(w.channels) {
    const int slot = first_slot + lane * Tile::kLanes, steps = w.batch * split.steps_per_image;
    strip = slot / channels;
    channel = slot % channels;
    const int range = blockIdx.y * Tile::kWarpsDown + warp_uniform(threadIdx.y);
    begin = min(range * split.steps_per_warp, steps);
    end = min(begin + split.steps_per_warp, steps);
    start = begin - min(begin % split.steps_per_image, Tile::kReach - 1);
  }

  // This thread's share of one row of a [rows][channels] table.
  EFFNET_DEVICE typename Tile::Values constants(const float* table, int row = 0) const {
    return read<typename Tile::Values>(table + (row * channels + channel));
  }
};

// Where a tensor's strips lie: strip i starts at column first_column + i * pitch of a row that is `width` wide. Rows
// are counted through the batch.
struct StripLayout {
  int width, rows, first_row, first_column, pitch;
};

// Copies a tensor's rows, one after the other, to shared memory as [column][slot]: kColumns columns for all the slots
// of a warp. Columns outside the image are never written, so they keep the ring's zeros. A step takes kRows rows.
template <class Tile, int kColumns, int kRows = 1>
class RowReader {
  static constexpr int kCopyBytes = 16, kCopySlots = kCopyBytes / sizeof(real16);
  static constexpr int kCopiesPerColumn = Tile::kWarpSlots / kCopySlots;
  static constexpr int kColumnsPerPass = kWarpLanes / kCopiesPerColumn, kPasses = ceil_div(kColumns, kColumnsPerPass);

 public:
  static constexpr int kBytes = kColumns * Tile::kColumnBytes;  // of one row

  EFFNET_DEVICE RowReader(const DepthwiseShare<Tile>& share, const void* tensor, const StripLayout& layout)
      : lane_(share.lane),
        channels_(share.channels),
        row_pitch_(layout.width * channels_),
        rows_left_(layout.rows - layout.first_row) {
    const int slot = share.first_slot + lane_ % kCopiesPerColumn * kCopySlots;
    const int strip = slot / channels_, column = lane_ / kCopiesPerColumn;
    const int x = layout.first_column + strip * layout.pitch + column;
    const auto* const values = static_cast<const uint16_t*>(tensor);
    from_ = offset(values + (x * channels_ + slot % channels_), layout.first_row, row_pitch_);
#pragma unroll
    for (int pass = 0; pass < kPasses; ++pass) {
      const int ahead = pass * kColumnsPerPass;
      if (strip < share.strips && column + ahead < kColumns && inside(x + ahead, layout.width)) {
        real_passes_ |= 1 << pass;
      }
    }
  }

  EFFNET_DEVICE void copy_next_if(bool wanted, SharedAddress to) {
    const int passes = wanted ? real_passes_ : 0;
#pragma unroll
    for (int pass = 0; pass < kPasses; ++pass) {
      copy_async(to + (pass * kWarpLanes + lane_) * kCopyBytes,
                 pass > 0 ? offset(from_, pass * kColumnsPerPass, channels_) : from_, true, (passes & 1 << pass) != 0);
    }
    if constexpr (kIsTuring) {  // which cannot copy ahead, so it at least asks L2 for the next step's row
      const uint16_t* const ahead = offset(from_, kRows, row_pitch_);
      const int passes_ahead = rows_left_ > kRows ? passes : 0;
#pragma unroll
      for (int pass = 0; pass < kPasses; ++pass) {
        prefetch_if((passes_ahead & 1 << pass) != 0, offset(ahead, pass * kColumnsPerPass, channels_));
      }
      rows_left_ -= int{wanted};
    }
    from_ = offset(from_, 1, wanted ? row_pitch_ : 0);
  }

 private:
  const uint16_t* from_;
  int lane_, channels_, row_pitch_, rows_left_, real_passes_ = 0;
};

// One warp's ring of buffers: one is being read while the others are being filled. On Turing the two take turns in one
// buffer.
template <class Tile, int StageBytes>
class RowRing {
 public:
  static constexpr int kStageBytes = StageBytes, kBytes = Tile::kStages * kStageBytes;

  EFFNET_DEVICE RowRing() {
    base_ = shared_memory() + warp_uniform((threadIdx.y * blockDim.x + threadIdx.x) / kWarpLanes) * kBytes;
#pragma unroll
    for (int first = 0; first < kBytes; first += 16 * kWarpLanes) {
      const int at = first + 16 * lane_id();
      if (at < kBytes) shared<uint4>(base_ + at) = {};
    }
    sync_warp();
  }

  // fetch(buffer) starts the copies of the next step that has not been asked for yet.
  template <class Fetch>
  EFFNET_DEVICE void prime(Fetch fetch) {
#pragma unroll
    for (int stage = 0; stage < Tile::kStages - 1; ++stage) {
      fetch(base_ + stage * kStageBytes);
      commit_copies();
    }
  }

  // Returns this thread's slots in the next step's buffer, and refills the buffer that was returned last.
  template <class Fetch>
  EFFNET_DEVICE SharedAddress next(Fetch fetch) {
    if constexpr (!kIsTuring) wait_for_copies<Tile::kStages - 2>();
    // After this every lane's copies have landed, and every lane has left the old buffer.
    if constexpr (Tile::kTogether > 1) {
      sync_block();
    } else {
      sync_warp();
    }
    fetch(base_ + current_);
    commit_copies();
    if constexpr (kIsTuring) sync_warp();
    current_ = current_ == kBytes - kStageBytes ? 0 : current_ + kStageBytes;
    return base_ + current_ + lane_id() * Tile::kLanes * int{sizeof(real16)};
  }

 private:
  SharedAddress base_;
  int current_ = kBytes - kStageBytes;
};

// Adds up, in order, the block's warps that own the same slots, and writes the totals as this block's parts.
template <class Tile, class Number, int kLanes, int kSums>
EFFNET_DEVICE void write_block_sums(const Packet<Number, kLanes> (&sums)[kSums], const DepthwiseShare<Tile>& share,
                                    void* parts) {
  using Lanes = Packet<Number, kLanes>;
  const auto exchanged = [](int sum, int warp) -> Lanes& {  // lies over the rings
    return shared_array<Lanes>()[(sum * Tile::kWarpsDown + warp) * blockDim.x + threadIdx.x];
  };
  sync_block();
#pragma unroll
  for (int i = 0; i < kSums; ++i) exchanged(i, threadIdx.y) = sums[i];
  sync_block();
  if (share.strip >= share.strips) return;
  const int64_t part = blockIdx.y * share.strips + share.strip;
  Number* const to = static_cast<Number*>(parts) + part * kSums * share.channels + share.channel;
  for (int i = threadIdx.y; i < kSums; i += Tile::kWarpsDown) {
    Lanes total = {};
#pragma unroll
    for (int warp = 0; warp < Tile::kWarpsDown; ++warp) total += exchanged(i, warp);
    write(to + i * share.channels, total);
  }
}

}  // namespace effnet::kernels::cuda::fused
