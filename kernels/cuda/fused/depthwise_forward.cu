// Depthwise convolution: every channel has its own k x k filter.
//
//   A = SiLU(scale E + shift), or E itself if it has no norm; zero outside the image
//   D[y][x][c] = sum over (i, j) of weight[i][j][c] A[y stride + i - top][x stride + j - left][c]
//   with the sums of D and D^2, taken before D is rounded, if D has a norm
//
// Threads: each owns two channels of a strip of output columns, and walks down the rows. It keeps its weights and the
//   unfinished output rows in registers. Each input row is activated once and added into all of them, and each step
//   finishes the oldest.
// Bytes: E is read once and D written once. Where strips or ranges overlap, E is asked for twice.
#include "effnet/kernels/cuda/fused/depthwise.cuh"
#include "effnet/kernels/cuda/fused/passes.h"

namespace effnet::kernels::cuda::fused {
namespace {

// A stage of the ring is `stride` rows of E.
template <class Tile>
struct ForwardStage {
  static constexpr int kInColumns = (Tile::kColumns - 1) * Tile::kStride + Tile::kSize - 2 * Tile::kMargin;
  using Reader = RowReader<Tile, kInColumns, Tile::kStride>;
  using Ring = RowRing<Tile, Tile::kStride * Reader::kBytes>;
};

template <class Tile, DepthwiseInput kInput, class Act>
__global__ void __launch_bounds__(Tile::kResidentThreads, 1)
    depthwise_forward_kernel(DepthwiseForward pass, DepthwiseSplit split, void* parts) {
  using Stage = ForwardStage<Tile>;
  using Values = typename Tile::Values;
  constexpr int kSize = Tile::kSize, kStride = Tile::kStride, kLanes = Tile::kLanes, kColumns = Tile::kColumns;
  constexpr bool kActivates = is_raw(kInput), kBare = kInput == DepthwiseInput::bare;
  const Window& w = pass.window;
  const DepthwiseShare<Tile> share(w, split);

  // Step i takes in the input rows from i * stride + first_in_y on, and finishes output row i + first_out_y.
  const int first_in_y = -(w.pad_top % kStride), first_out_y = w.pad_top / kStride - (Tile::kReach - 1);
  const int first_in_x = Tile::kMargin - w.pad_left, out_x = share.strip * kColumns;
  const auto has_input = [&](StepCursor at, int phase) {
    return inside(at.step * kStride + first_in_y + phase, w.height);
  };

  const int first_in_row = first_real_row(share.start, split, kStride, first_in_y, w.height);
  typename Stage::Reader reader(share, pass.e.data,
                                {w.width, w.batch * w.height, first_in_row, first_in_x, kColumns * kStride});
  typename Stage::Ring ring;
  StepCursor ahead(share.start, split);
  const auto fetch = [&](SharedAddress stage) {
#pragma unroll
    for (int phase = 0; phase < kStride; ++phase) {
      reader.copy_next_if(ahead.position < share.end && has_input(ahead, phase), stage + phase * Stage::Reader::kBytes);
    }
    ahead.advance(split);
  };
  prefetch_array(pass.weight.value, kSize * kSize * w.channels);
  wait_for_previous_kernel();
  ring.prime(fetch);

  Values weight[kSize][kSize];
#pragma unroll
  for (int tap = 0; tap < kSize * kSize; ++tap) {
    weight[tap / kSize][tap % kSize] = share.constants(pass.weight.value, tap);
  }

  // Padding columns read as zero and get a zero shift, so they come out of SiLU as zero at no cost in the loop.
  const Bounds bounds = bounds_of(pass.activation);
  Values half_scale = {}, half_shift[Stage::kInColumns] = {};
  if constexpr (kActivates) {
    half_scale = share.constants(pass.e_norm.scale()) * 0.5F;
    const Values shift = share.constants(pass.e_norm.shift());
#pragma unroll
    for (int x = 0; x < Stage::kInColumns; ++x) {
      half_shift[x] = shift * (inside(first_in_x + out_x * kStride + x, w.width) ? 0.5F : 0.F);
    }
  }

  Values rows[Tile::kReach][kColumns] = {};  // unfinished output rows, by age in steps
  const auto add_input_row = [&](SharedAddress stage, int phase) {
    Values a[Stage::kInColumns];
#pragma unroll
    for (int x = 0; x < Stage::kInColumns; ++x) {
      a[x] = load_staged<Tile, ElementOf<kInput>>(stage + phase * Stage::Reader::kBytes + x * Tile::kColumnBytes);
#pragma unroll
      for (int l = 0; l < kLanes; ++l) {
        if (kActivates) a[x][l] = Act(bounds, half_scale[l] * a[x][l] + half_shift[x][l]).value();
      }
    }
#pragma unroll
    for (int age = (kSize - 1 - phase) / kStride; age >= 0; --age) {
#pragma unroll
      for (int j = 0; j < kSize; ++j) {
#pragma unroll
        for (int i = 0; i < kLanes * kColumns; ++i) {
          const int l = i / kColumns, x = i % kColumns, from = x * kStride + j - Tile::kMargin;
          if (inside(from, Stage::kInColumns)) rows[age][x][l] += weight[age * kStride + phase][j][l] * a[from][l];
        }
      }
    }
  };

  PivotedSums<kLanes> statistics;
  const int out_pitch = w.out_width * w.channels, real_columns = min(max(w.out_width - out_x, 0), kColumns);
  real16* out = offset(static_cast<real16*>(pass.d.data) + (out_x * w.channels + share.channel),
                       first_real_row(share.begin, split, 1, first_out_y, w.out_height), out_pitch);
  const auto write_oldest_row = [&](StepCursor at) {
    const auto& d = rows[Tile::kReach - 1];
    const bool real_row = at.position >= share.begin && inside(at.step + first_out_y, w.out_height);
    const int count = real_row ? real_columns : 0;
    if (!kBare) statistics.expect(count, d[0]);
#pragma unroll
    for (int x = 0; x < kColumns; ++x) {
      store_column_if(x < count, out, x, w.channels, d[x]);
      if (!kBare && x < count) statistics.add(d[x]);
    }
    out = offset(out, 1, real_row ? out_pitch : 0);
  };

  // Two loops, so that the hot one has no branch. Ageing the rows then costs no register moves, because each row's
  // first multiply-add writes to its new place.
  StepCursor at(share.start, split);
  const auto is_full = [&] { return has_input(at, 0) && has_input(at, kStride - 1); };
  while (at.position < share.end) {
#pragma unroll 1
    for (; at.position < share.end && is_full(); at.advance(split)) {
      const SharedAddress stage = ring.next(fetch);
      age_rows(rows);
#pragma unroll
      for (int phase = 0; phase < kStride; ++phase) add_input_row(stage, phase);
      write_oldest_row(at);
    }
#pragma unroll 1
    for (; at.position < share.end && !is_full(); at.advance(split)) {
      const SharedAddress stage = ring.next(fetch);
      age_rows(rows);
#pragma unroll
      for (int phase = 0; phase < kStride; ++phase) {
        if (kStride > 1 && has_input(at, phase)) add_input_row(stage, phase);
      }
      write_oldest_row(at);
    }
  }
  let_next_kernel_start();
  if (kBare) return;

  Packet<double, kLanes> totals[2];
  statistics.totals(totals);
  write_block_sums(totals, share, parts);
}

template <DepthwiseInput kInput, class Act, class Tile>
ForwardVariant forward_variant(Suits suits = Suits::any) {
  return Tile::template variant<ForwardStage<Tile>::Ring::kStageBytes, 2 * sizeof(double)>(
      depthwise_forward_kernel<Tile, kInput, Act>, suits);
}

// Chosen by measurement on an H100, but for those that save spare columns. In EfficientNet, whatever is not 3 x 3 at
// stride 1 follows an expand layer.
template <DepthwiseInput kInput, class Act>
std::vector<ForwardVariant> forward_variants() {
  std::vector<ForwardVariant> list;
  // clang-format off
  //                                        size, stride, lanes, columns, stages, warps, together, whole row
  if constexpr (kGetsAllVariants<Act> && (kInput == DepthwiseInput::expanded || kInput == DepthwiseInput::bare)) {
    list.push_back(forward_variant<kInput, Act, DepthwiseTile<5, 1, 2, 7, 4, 12, 1, true>>());
    list.push_back(forward_variant<kInput, Act, DepthwiseTile<5, 1, 2, 5, 4,  8, 1>>(Suits::spare_columns));
    list.push_back(forward_variant<kInput, Act, DepthwiseTile<5, 1, 2, 6, 4,  8, 1>>(Suits::spare_columns));
    list.push_back(forward_variant<kInput, Act, DepthwiseTile<3, 1, 2, 5, 3, 16, 1>>(Suits::spare_columns));
    list.push_back(forward_variant<kInput, Act, DepthwiseTile<5, 2, 2, 4, 3, 12, 4>>(Suits::large));
  }
  list.push_back(  forward_variant<kInput, Act, DepthwiseTile<3, 1, 2, 7, 3, 16, 6>>(Suits::large));
  list.push_back(  forward_variant<kInput, Act, DepthwiseTile<3, 1, 2, 7, 3, 16, 1>>());
  list.push_back(  forward_variant<kInput, Act, DepthwiseTile<3, 2, 2, 7, 2, 12, 6>>());
  list.push_back(  forward_variant<kInput, Act, DepthwiseTile<5, 1, 2, 7, 4,  8, 1>>());
  list.push_back(  forward_variant<kInput, Act, DepthwiseTile<5, 2, 2, 7, 3,  8, 1>>());
  // clang-format on
  return list;
}

// Only a raw input is activated.
template <class Act>
std::vector<ForwardVariant> forward_variants(DepthwiseInput input) {
  if (input == DepthwiseInput::expanded) return forward_variants<DepthwiseInput::expanded, Act>();
  if (input == DepthwiseInput::stem) return forward_variants<DepthwiseInput::stem, Act>();
  if (input == DepthwiseInput::bare) return forward_variants<DepthwiseInput::bare, Silu>();
  return forward_variants<DepthwiseInput::activated, Silu>();
}

}  // namespace

void depthwise_forward(Context& context, const DepthwiseForward& pass) {
  Gpu& gpu = context.gpu;
  const Window& w = pass.window;
  const DepthwiseInput input = input_of(gpu.card(), pass.e, pass.e_norm, pass.d_norm);
  const auto plan = context.plan(key_of(w, static_cast<int>(input), pass.activation), [&] {
    return plan_depthwise(gpu, w,
                          clamps(pass.activation) ? forward_variants<Clamp>(input) : forward_variants<Silu>(input));
  });
  if (input == DepthwiseInput::bare) return plan.launch(gpu, pass, nullptr);
  const Parts<double> parts = take_parts<double>(gpu.scratch, plan.part_count(), 2 * w.channels);
  plan.launch(gpu, pass, parts.data);
  settle_norm_forward(gpu, pass.d_norm, parts, w.output().rows());
}

}  // namespace effnet::kernels::cuda::fused
