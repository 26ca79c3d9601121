// The expansion, and the head: a 1 x 1 convolution to many more channels.
//
//   E = X W^T,    with the sums of E and E^2, taken before E is rounded
//
// Threads: see slice_gemm.cuh. Bytes: E is written once.
#include "effnet/kernels/cuda/fused/passes.h"
#include "effnet/kernels/cuda/fused/slice_gemm.cuh"

namespace effnet::kernels::cuda::fused {
namespace {

struct ExpandForwardOp {
  static constexpr bool kMultiplies = true, kWeightIsWideMajor = true, kCanContract = false;
  static constexpr int kWideInputs = 0, kSums = 2, kStages = 4;
  static constexpr SliceSums kSumKind = SliceSums::moments;

  struct Channel {
    float pivot;
  };
  EFFNET_DEVICE static Channel channel(const SliceProblem& /*problem*/, int /*c*/) { return {}; }

  EFFNET_DEVICE static SliceResult apply(const SliceProblem& /*problem*/, const Channel& channel,
                                         const SliceElement& element, float* sums) {
    const float offset = element.product - channel.pivot;
    if (element.real) {
      sums[0] += offset;
      sums[1] += offset * offset;
    }
    return {.out = element.product};
  }
};

// Past 320 narrow channels, the weights of warps with 32 channels crowd shared memory.
std::vector<SliceVariant> expand_forward_variants() {
  return {slice_variant<ExpandForwardOp, SliceTile<1, 0>>(kMemoryBoundNarrow),
          slice_variant<ExpandForwardOp, SliceTile<2, 0>>(320), slice_variant<ExpandForwardOp, SliceTile<1, 0>>(),
          slice_variant<ExpandForwardOp, SliceTile<1, 0, 16>>()};
}

}  // namespace

bool expand_forward_fits(const Card& card, const PointwiseShape& shape) {
  return slice_gemm_fits(card, shape, expand_forward_variants());
}

void expand_forward(Context& context, const ExpandForward& pass) {
  Gpu& gpu = context.gpu;
  const PointwiseShape shape = as_one_sample(pass.shape);
  const SlicePlan plan =
      context.plan(key_of(shape), [&] { return plan_slice_gemm(gpu, shape, {}, expand_forward_variants()); });
  const Parts<double> parts = take_parts<double>(gpu.scratch, plan.grid.y, 2 * shape.wide);
  const SliceProblem problem{.shape = shape,
                             .narrow = pass.x.as<real16>(),
                             .weight = static_cast<const real16*>(pass.weight.rounded),
                             .wide_out = pass.e.as<real16>(),
                             .moments = parts.data};
  plan.launch(context, problem, nullptr, context.gpu.scratch);
  settle_norm_forward(gpu, pass.e_norm, parts, shape.rows());
}

}  // namespace effnet::kernels::cuda::fused
