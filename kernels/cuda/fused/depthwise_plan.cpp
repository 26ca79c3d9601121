#include "effnet/kernels/cuda/fused/depthwise_plan.h"

#include <algorithm>

#include "effnet/kernels/platform/error.h"

namespace effnet::kernels::cuda::fused {
namespace {

template <class Variant>
Variant choose_depthwise_variant(const Gpu& gpu, const Window& w, std::vector<Variant> variants) {
  std::erase_if(variants, [&](const Variant& variant) {
    const bool is_one_strip = w.pad_left == w.kernel_width / 2 && std::max(w.width, w.out_width) <= variant.columns;
    return variant.kernel_size != w.kernel_width || variant.stride != w.stride || (variant.whole_row && !is_one_strip);
  });
  if (variants.empty()) throw Error("the fused depthwise kernels take 3 x 3 and 5 x 5 filters at stride 1 or 2");

  const int64_t large_bytes =
      int64_t{gpu.card().l2_bytes} * tuning::depthwise::kLargeMegabytes / tuning::depthwise::kL2Megabytes;
  const bool is_large = w.input().size() * int{size_of(DType::f16)} > large_bytes;
  const auto strips = [&](int columns) { return ceil_div(std::max(w.width, w.out_width), columns); };
  return choose_variant(gpu, variants, [&](const Variant& variant) {
    switch (variant.suits) {
      case Suits::large: return is_large;
      case Suits::padded_left: return w.pad_left == 1;
      case Suits::spare_columns: return strips(variant.columns) == strips(7) && !(is_large && w.kernel_width == 3);
      default: return true;
    }
  });
}

// Cuts the tall image into as many ranges as fill the card once. A range is shorter than `fewest_steps` only where that
// costs nothing: if it is a whole image, or if multiprocessors would otherwise be idle.
template <class Pass>
DepthwisePlan<Pass> spread_depthwise(Gpu& gpu, const Window& w, const DepthwiseVariant<Pass>& variant, int strips,
                                     int fewest_steps) {
  const int repeated_steps = ceil_div(w.kernel_height, w.stride) - 1;  // by a range that starts inside an image
  const int steps_per_image =
      std::max(w.out_height + repeated_steps - w.pad_top / w.stride, ceil_div(w.height + w.pad_top, w.stride));

  const int row_warps = ceil_div(strips * w.channels, variant.warp_slots);
  const int blocks_across = ceil_div(row_warps, variant.together);
  const dim3 threads(32 * ceil_div(row_warps, blocks_across), variant.warps_down);
  const int ring_bytes = (gpu.card().is_turing() ? 1 : variant.stages) * variant.stage_bytes;
  const int block_threads = threads.x * threads.y,
            shared_bytes = block_threads / 32 * std::max(ring_bytes, variant.sum_bytes);
  const int wave = gpu.resident_blocks(variant.kernel, block_threads, shared_bytes) * gpu.card().multiprocessors;

  const int steps = w.batch * steps_per_image;
  const auto steps_to_fill = [&](int blocks) {
    return ceil_div(steps, std::max(1, blocks / blocks_across) * variant.warps_down);
  };
  int steps_per_warp = std::max(std::min({fewest_steps, steps_per_image, steps_to_fill(gpu.card().multiprocessors)}),
                                steps_to_fill(wave));
  const int whole_images = round_up(steps_per_warp, steps_per_image);
  if (whole_images <= steps_per_warp + repeated_steps) steps_per_warp = whole_images;

  return {.kernel = variant.kernel,
          .split = {strips, steps_per_image, steps_per_warp},
          .grid = dim3(blocks_across, ceil_div(steps, steps_per_warp * variant.warps_down)),
          .threads = threads,
          .shared_bytes = shared_bytes};
}

}  // namespace

DepthwiseInput input_of(const Card& card, ConstView e, const Norm& e_norm, const Norm& d_norm) {
  const bool is_real16 = e.dtype == card.training_type();
  if (!d_norm) {
    if (is_real16 && !e_norm) return DepthwiseInput::bare;
    throw Error("a depthwise pass whose output has no norm must read the card's activation type, without a norm");
  }
  if (is_real16) return e_norm ? DepthwiseInput::expanded : DepthwiseInput::activated;
  if (e.dtype == DType::f16 && e_norm) return DepthwiseInput::stem;
  throw Error("the fused depthwise kernels read the card's activation type, or the stem's f16 with its norm");
}

DepthwisePlan<DepthwiseForward> plan_depthwise(Gpu& gpu, const Window& window, std::vector<ForwardVariant> variants) {
  const auto variant = choose_depthwise_variant(gpu, window, std::move(variants));
  // The steps that a range repeats cost as much as any other here, so short ranges do not pay.
  const int fewest_steps =
      std::max(tuning::depthwise::kFewestSteps,
               tuning::depthwise::kStepsPerRepeated * (ceil_div(window.kernel_height, window.stride) - 1));
  return spread_depthwise(gpu, window, variant, ceil_div(window.out_width, variant.columns), fewest_steps);
}

DepthwisePlan<DepthwiseBackward> plan_depthwise(Gpu& gpu, const Window& window, std::vector<BackwardVariant> variants) {
  const auto variant = choose_depthwise_variant(gpu, window, std::move(variants));
  const int strips = ceil_div(window.width + window.pad_left % window.stride, variant.columns * window.stride);
  return spread_depthwise(gpu, window, variant, strips, 1);
}

}  // namespace effnet::kernels::cuda::fused
