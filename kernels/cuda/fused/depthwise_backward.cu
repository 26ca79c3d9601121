// Depthwise convolution, backward: the weight gradient and the input gradient in one pass.
//
//   dD = scale (gate G + squeeze_grad SiLU'(z(D))) + via_variance D + via_mean,    A = SiLU(z(E))
//   With dD(i, j) = dD[(y + top - i) / stride][(x + left - j) / stride], where that exists:
//   weight_grad[i][j] = sum over (n, y, x) of A[y][x] dD(i, j)
//   dz(E)[y][x] = SiLU'(z(E)) sum over (i, j) of weight[i][j] dD(i, j)
//   with the sums of dz(E) and dz(E) E, taken before dz(E) is rounded
//
// If E has no norm, A = E and there is no SiLU' and no such sums. If D has none, dD = G. Written for each input
// pixel like this, both gradients read the same values of dD, and E needs no halo.
//
// Threads: each owns one or two channels of a strip of input columns, and walks down the rows with its weights, their
//   gradients and the last few rows of dD in registers.
// Bytes: G, D and E are read once and dz(E) written once. Where strips or ranges overlap, G and D are asked for twice.
#include "effnet/kernels/cuda/fused/depthwise.cuh"
#include "effnet/kernels/cuda/fused/passes.h"

namespace effnet::kernels::cuda::fused {
namespace {

// The weight gradient, then the two sums for E's norm.
EFFNET_HOST_DEVICE constexpr int backward_sum_count(int size, DepthwiseInput input) {
  return size * size + (is_raw(input) ? 2 : 0);
}

// A stage of the ring is `stride` rows of E, a row of G and, unless the convolution is bare, a row of D.
template <class Tile, DepthwiseInput kInput>
struct BackwardStage {
  static constexpr int kInColumns = Tile::kColumns * Tile::kStride;
  static constexpr int kOutColumns = Tile::kColumns + Tile::kReach - 1 - 2 * Tile::kMargin;
  using InReader = RowReader<Tile, kInColumns, Tile::kStride>;
  using OutReader = RowReader<Tile, kOutColumns>;
  static constexpr int kG = Tile::kStride * InReader::kBytes, kD = kG + OutReader::kBytes;
  using Ring = RowRing<Tile, kD + (kInput == DepthwiseInput::bare ? 0 : OutReader::kBytes)>;
};

// Forms dD from G and D, for one thread's channels of one image after another.
template <class Tile, class Act>
class FilteredGradient {
 public:
  using Values = typename Tile::Values;

  FilteredGradient() = default;  // for a bare convolution, which never calls it
  EFFNET_DEVICE FilteredGradient(const DepthwiseBackward& pass, const DepthwiseShare<Tile>& share, int first_image)
      : half_scale_(share.constants(pass.d_norm.scale()) * 0.5F),
        half_shift_(share.constants(pass.d_norm.shift()) * 0.5F),
        via_variance_(share.constants(pass.d_norm.via_variance())),
        via_mean_(share.constants(pass.d_norm.via_mean())),
        next_image_(pass.gate != nullptr ? first_image : pass.window.batch) {  // without a gate nothing is ever loaded
#pragma unroll
    for (int l = 0; l < Tile::kLanes; ++l) gate_[l] = 1;
    load_next_image(pass, share);
  }

  // Does not wait for what it loads.
  EFFNET_DEVICE void load_next_image(const DepthwiseBackward& pass, const DepthwiseShare<Tile>& share) {
    if (next_image_ >= pass.window.batch) return;
    gate_ = share.constants(pass.gate, next_image_);
    squeeze_grad_ = share.constants(pass.squeeze_grad, next_image_);
    ++next_image_;
  }

  EFFNET_DEVICE float operator()(Bounds bounds, int l, float g, float d) const {
    const float of_g = 2 * half_scale_[l] * gate_[l], of_slope = half_scale_[l] * squeeze_grad_[l];
    const float slope = Act(bounds, half_scale_[l] * d + half_shift_[l]).centred_slope();
    return of_g * g + (of_slope * slope + (via_variance_[l] * d + (of_slope + via_mean_[l])));
  }

 private:
  Values half_scale_ = {}, half_shift_ = {}, via_variance_ = {}, via_mean_ = {}, gate_ = {}, squeeze_grad_ = {};
  int next_image_ = 0;
};

// Bit i says whether column first + i lies inside a row that is `width` wide.
template <int kColumns>
EFFNET_DEVICE int real_column_bits(int first, int width) {
  int bits = 0;
#pragma unroll
  for (int i = 0; i < kColumns; ++i) bits |= int{inside(first + i, width)} << i;
  return opaque(bits);
}

template <class Tile, DepthwiseInput kInput, class Act>
__global__ void __launch_bounds__(Tile::kResidentThreads, 1)
    depthwise_backward_kernel(DepthwiseBackward pass, DepthwiseSplit split, void* parts) {
  using Stage = BackwardStage<Tile, kInput>;
  using Values = typename Tile::Values;
  constexpr int kSize = Tile::kSize, kStride = Tile::kStride, kLanes = Tile::kLanes, kTaps = kSize * kSize;
  constexpr bool kActivates = is_raw(kInput), kBare = kInput == DepthwiseInput::bare;
  const Window& w = pass.window;
  const DepthwiseShare<Tile> share(w, split);

  // Step i takes in row i of dD, and finishes the input rows from i * stride - top on.
  const auto has_input = [&](StepCursor at, int phase) {
    return at.position >= share.begin && inside(at.step * kStride - w.pad_top + phase, w.height);
  };
  // Strips start where x + left is a multiple of the stride, so the taps that reach each of a strip's columns are known
  // at compile time.
  const StripLayout in{w.width, w.batch * w.height, first_real_row(share.begin, split, kStride, -w.pad_top, w.height),
                       -(w.pad_left % kStride), Stage::kInColumns};
  const StripLayout out{w.out_width, w.batch * w.out_height, first_real_row(share.start, split, 1, 0, w.out_height),
                        w.pad_left / kStride - (Tile::kReach - 1) + Tile::kMargin, Tile::kColumns};

  typename Stage::InReader e_reader(share, pass.e.data, in);
  typename Stage::OutReader g_reader(share, pass.g.data, out), d_reader(share, kBare ? pass.g.data : pass.d.data, out);
  typename Stage::Ring ring;
  StepCursor ahead(share.start, split);
  const auto fetch = [&](SharedAddress stage) {
    const bool wanted = ahead.position < share.end;
    g_reader.copy_next_if(wanted && ahead.step < w.out_height, stage + Stage::kG);
    if (!kBare) d_reader.copy_next_if(wanted && ahead.step < w.out_height, stage + Stage::kD);
#pragma unroll
    for (int phase = 0; phase < kStride; ++phase) {
      e_reader.copy_next_if(wanted && has_input(ahead, phase), stage + phase * Stage::InReader::kBytes);
    }
    ahead.advance(split);
  };
  prefetch_array(pass.weight.value, kSize * kSize * w.channels);
  wait_for_previous_kernel();
  ring.prime(fetch);

  // The half in SiLU' = (1 + centred slope) / 2 is folded into the weights.
  Values weight[kTaps], half_scale = {}, half_shift = {};
#pragma unroll
  for (int tap = 0; tap < kTaps; ++tap) weight[tap] = share.constants(pass.weight.value, tap) * (kActivates ? 0.5F : 1);
  if constexpr (kActivates) {
    half_scale = share.constants(pass.e_norm.scale()) * 0.5F;
    half_shift = share.constants(pass.e_norm.shift()) * 0.5F;
  }
  const Bounds bounds = bounds_of(pass.activation);
  FilteredGradient<Tile, Act> d_grad;
  if (!kBare) d_grad = {pass, share, out.first_row / w.out_height};

  Values window[Tile::kReach][Stage::kOutColumns] = {};  // rows of dD, by age in steps
  const int real_out = real_column_bits<Stage::kOutColumns>(out.first_column + share.strip * out.pitch, w.out_width);
  const auto form_newest_row = [&](SharedAddress stage) {
#pragma unroll
    for (int x = 0; x < Stage::kOutColumns; ++x) {
      const Values g = load_staged<Tile>(stage + Stage::kG + x * Tile::kColumnBytes);
      if constexpr (kBare) {
        window[0][x] = g;  // which is zero outside the image
      } else {
        const Values d = load_staged<Tile>(stage + Stage::kD + x * Tile::kColumnBytes);
#pragma unroll
        for (int l = 0; l < kLanes; ++l) {
          const float value = d_grad(bounds, l, g[l], d[l]);
          window[0][x][l] = (real_out & 1 << x) != 0 ? value : 0;
        }
      }
    }
  };

  // Both gradients' share of one activated value, which lies in column x of the strip. Returns dA, or half of it.
  Values sums[backward_sum_count(kSize, kInput)] = {};
  const auto apply_taps = [&](int phase, int x, int l, float a) {
    float grad = -0.F;  // unlike +0, adding to it can be compiled away
#pragma unroll
    for (int i = phase; i < kSize; i += kStride) {
#pragma unroll
      for (int j = x % kStride; j < kSize; j += kStride) {
        const int from = x / kStride - j / kStride + Tile::kReach - 1 - Tile::kMargin;
        if (!inside(from, Stage::kOutColumns)) continue;
        grad += weight[i * kSize + j][l] * window[i / kStride][from][l];
        sums[i * kSize + j][l] += a * window[i / kStride][from][l];
      }
    }
    return grad;
  };

  const int in_x = in.first_column + share.strip * in.pitch, in_pitch = w.width * w.channels;
  const int in_end = opaque(w.width - in_x);
  real16* grad_row = offset(static_cast<real16*>(pass.normed_e_grad.data) + (in_x * w.channels + share.channel),
                            in.first_row, in_pitch);
  const auto finish_input_row = [&](SharedAddress stage, int phase) {
#pragma unroll
    for (int x = 0; x < Stage::kInColumns; ++x) {
      const bool real = x < in_end && (x >= kStride - 1 || in_x >= 0);
      const Values e =
          load_staged<Tile, ElementOf<kInput>>(stage + phase * Stage::InReader::kBytes + x * Tile::kColumnBytes);
      Values normed_e_grad;
#pragma unroll
      for (int l = 0; l < kLanes; ++l) {
        if constexpr (kActivates) {
          const Act activation(bounds, half_scale[l] * e[l] + (real ? half_shift[l] : 0));
          const float slope = activation.centred_slope();
          normed_e_grad[l] = apply_taps(phase, x, l, activation.value());
          normed_e_grad[l] += normed_e_grad[l] * slope;
          if (real) sums[kTaps][l] += normed_e_grad[l];
          sums[kTaps + 1][l] += normed_e_grad[l] * e[l];  // E is zero outside the image
        } else {
          normed_e_grad[l] = apply_taps(phase, x, l, e[l]);
        }
      }
      store_column_if(real, grad_row, x, w.channels, normed_e_grad);
    }
    grad_row = offset(grad_row, 1, in_pitch);
  };

#pragma unroll 1
  for (StepCursor at(share.start, split); at.position < share.end; at.advance(split)) {
    const SharedAddress stage = ring.next(fetch);
    age_rows(window);
    if (at.step < w.out_height) {
      form_newest_row(stage);
      if (!kBare && at.step == w.out_height - 1) d_grad.load_next_image(pass, share);  // the work below hides the wait
    }
#pragma unroll
    for (int phase = 0; phase < kStride; ++phase) {
      if (has_input(at, phase)) finish_input_row(stage, phase);
    }
  }
  let_next_kernel_start();
  write_block_sums(sums, share, parts);
}

template <DepthwiseInput kInput, class Act, class Tile>
BackwardVariant backward_variant(Suits suits = Suits::any) {
  constexpr int kSumBytes = backward_sum_count(Tile::kSize, kInput) * sizeof(float);
  return Tile::template variant<BackwardStage<Tile, kInput>::Ring::kStageBytes, kSumBytes>(
      depthwise_backward_kernel<Tile, kInput, Act>, suits);
}

// Chosen by measurement on an H100, but for those that save spare columns. At 5 x 5 and stride 1, 25 weights, their
// gradients and five rows of dD leave registers for only one channel. In EfficientNet, whatever is not 3 x 3 at stride
// 1 follows an expand layer.
template <DepthwiseInput kInput, class Act>
std::vector<BackwardVariant> backward_variants() {
  std::vector<BackwardVariant> list;
  // clang-format off
  //                                         size, stride, lanes, columns, stages, warps, together, whole row
  if constexpr (kGetsAllVariants<Act> && (kInput == DepthwiseInput::expanded || kInput == DepthwiseInput::bare)) {
    list.push_back(backward_variant<kInput, Act, DepthwiseTile<3, 2, 2,  8, 2,  8, 6>>(Suits::padded_left));
    list.push_back(backward_variant<kInput, Act, DepthwiseTile<5, 1, 1,  7, 4, 12, 1, true>>());
    list.push_back(backward_variant<kInput, Act, DepthwiseTile<5, 1, 1, 10, 4,  8, 1, true>>());
    list.push_back(backward_variant<kInput, Act, DepthwiseTile<5, 1, 1, 14, 4,  8, 1, true>>());
    list.push_back(backward_variant<kInput, Act, DepthwiseTile<5, 1, 1,  5, 4, 12, 1>>(Suits::spare_columns));
    list.push_back(backward_variant<kInput, Act, DepthwiseTile<5, 1, 1,  6, 4, 12, 1>>(Suits::spare_columns));
    list.push_back(backward_variant<kInput, Act, DepthwiseTile<3, 1, 2,  5, 3,  8, 1>>(Suits::spare_columns));
    list.push_back(backward_variant<kInput, Act, DepthwiseTile<5, 2, 2,  4, 3,  8, 4>>(Suits::large));
  }
  list.push_back(  backward_variant<kInput, Act, DepthwiseTile<3, 1, 2,  7, 3,  8, 4>>(Suits::large));
  list.push_back(  backward_variant<kInput, Act, DepthwiseTile<3, 1, 2,  7, 3,  8, 1>>());
  list.push_back(  backward_variant<kInput, Act, DepthwiseTile<3, 2, 2,  7, 2,  8, 6>>());
  list.push_back(  backward_variant<kInput, Act, DepthwiseTile<5, 1, 1,  7, 4, 12, 1>>());
  list.push_back(  backward_variant<kInput, Act, DepthwiseTile<5, 2, 2,  4, 3,  8, 1>>());
  // clang-format on
  return list;
}

template <class Act>
std::vector<BackwardVariant> backward_variants(DepthwiseInput input) {
  if (input == DepthwiseInput::expanded) return backward_variants<DepthwiseInput::expanded, Act>();
  if (input == DepthwiseInput::stem) return backward_variants<DepthwiseInput::stem, Act>();
  if (input == DepthwiseInput::bare) return backward_variants<DepthwiseInput::bare, Silu>();  // activates nothing
  return backward_variants<DepthwiseInput::activated, Act>();
}

}  // namespace

void depthwise_backward(Context& context, const DepthwiseBackward& pass) {
  Gpu& gpu = context.gpu;
  const Window& w = pass.window;
  const DepthwiseInput input = input_of(gpu.card(), pass.e, pass.e_norm, pass.d_norm);
  const auto plan = context.plan(key_of(w, static_cast<int>(input), pass.activation), [&] {
    return plan_depthwise(gpu, w,
                          clamps(pass.activation) ? backward_variants<Clamp>(input) : backward_variants<Silu>(input));
  });
  const bool learns = pass.weight.grad != nullptr;
  const Parts<float> parts = take_parts<float>(learns ? context.side.scratch() : gpu.scratch, plan.part_count(),
                                               backward_sum_count(w.kernel_width, input) * w.channels);
  plan.launch(gpu, pass, parts.data);

  const int weights = w.taps() * w.channels;
  if (pass.e_norm) {
    settle_norm_backward(gpu, pass.e_norm, {parts.data + weights, parts.count, parts.stride}, w.input().rows(),
                         Products::raw);
  }
  if (learns) context.side.postpone_reduction({.parts = parts, .length = weights, .total = pass.weight.grad});
}

}  // namespace effnet::kernels::cuda::fused
