// The projection, backward: both gradients, and the sums of formulas/excite.h, in one pass over D.
//
//   z = scale D + shift,    dA = dO W,    G = dA SiLU'(z),    dW = dO^T (SiLU(z) gate)
//
// Threads: see slice_gemm.cuh. Bytes: D is read once and G written once.
#include "effnet/kernels/cuda/fused/passes.h"
#include "effnet/kernels/cuda/fused/slice_gemm.cuh"

namespace effnet::kernels::cuda::fused {
namespace {

template <class Act>
struct ProjectBackwardOp {
  static constexpr bool kMultiplies = true, kWeightIsWideMajor = false, kCanContract = false;
  static constexpr int kWideInputs = 1, kSums = kExciteSums, kStages = 2;
  static constexpr SliceSums kSumKind = SliceSums::per_sample;

  struct Channel {
    float half_scale, half_shift, gate;
  };
  EFFNET_DEVICE static Channel channel(const SliceProblem& problem, int c) {
    return {0.5F * problem.norm.scale()[c], 0.5F * problem.norm.shift()[c], 0};
  }
  EFFNET_DEVICE static void begin_sample(const SliceProblem& problem, Channel& channel, int sample, int c) {
    channel.gate = problem.gate[sample * problem.shape.wide + c];
  }

  EFFNET_DEVICE static SliceResult apply(const SliceProblem& problem, const Channel& channel,
                                         const SliceElement& element, float* sums) {
    const float a_grad = element.product, d = element.wide_in[0];
    const Act activation(problem.bounds, channel.half_scale * d + channel.half_shift);
    const float slope = activation.slope(), g = a_grad * slope;
    sums[0] += a_grad * activation.value();
    sums[1] += g;
    sums[2] += g * d;
    if (element.real) sums[3] += slope;  // the other four vanish in padding rows
    sums[4] += slope * d;
    return {.out = g, .operand = activation.value() * channel.gate};
  }
};

std::vector<SliceVariant> project_backward_variants(Activation activation) {
  return clamps(activation) ? gradient_variants<ProjectBackwardOp<Clamp>, ProjectBackwardOp<Clamp>>()
                            : gradient_variants<ProjectBackwardOp<Silu>, ProjectBackwardOp<Silu>>();
}

}  // namespace

bool project_backward_fits(const Card& card, const PointwiseShape& shape) {
  return slice_gemm_fits(card, shape, project_backward_variants(Activation::silu));  // Clamp has the same tiles
}

void project_backward(Context& context, const ProjectBackward& pass) {
  Gpu& gpu = context.gpu;
  const Gating gating = gating_of(context, pass.shape, pass.excite);
  const PointwiseShape& shape = gating.shape;
  const SliceOptions options{.weight_grad = pass.weight.grad != nullptr};
  const SlicePlan plan = context.plan(key_of(shape, options.key(), pass.activation), [&] {
    return plan_slice_gemm(gpu, shape, options, project_backward_variants(pass.activation));
  });
  const Parts<float> sums =
      take_parts<float>(gpu.scratch, plan.tiling.sum_parts, shape.samples * kExciteSums * shape.wide);
  const SliceProblem problem{.shape = shape,
                             .narrow = pass.o_grad.as<real16>(),
                             .weight = static_cast<const real16*>(pass.weight.rounded),
                             .wide_in = {pass.d.as<real16>()},
                             .norm = pass.d_norm,
                             .gate = gating.gate,
                             .bounds = bounds_of(pass.activation),
                             .wide_out = pass.g.as<real16>(),
                             .sample_sums = sums.data};
  plan.launch(context, problem, pass.weight.grad, context.side.closing_scratch());
  context.side.start();  // the next two kernels leave most of the card idle
  if (pass.excite.gate != nullptr) return excite_backward(context, pass, sums);
  // Then G is the gradient of z, and the norm needs only the sums of G and G D.
  settle_norm_backward(gpu, pass.d_norm, {sums.data + shape.wide, sums.count, sums.stride}, shape.rows(),
                       Products::raw);
}

}  // namespace effnet::kernels::cuda::fused
