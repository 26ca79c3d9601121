// The expansion, backward: batch norm's gradient is formed on the way to both products.
//
//   dE = scale dz(E) + via_variance E + via_mean,    dW = dE^T X,    dX = dE W + skipped
//
// Up to 112 narrow channels it is cheaper to compute E = X W^T again than to read it. Up to 256 wide channels one block
// holds whole rows of dE, and so also gives dX. Wider layers store dE for a second GEMM, over dz(E) if they may.
//
// Threads: see slice_gemm.cuh and row_gemm.cuh. Bytes: dz(E) is read once, and that is all in the large early layers.
#include "effnet/kernels/cuda/fused/passes.h"
#include "effnet/kernels/cuda/fused/row_gemm.cuh"
#include "effnet/kernels/cuda/fused/slice_gemm.cuh"

namespace effnet::kernels::cuda::fused {
namespace {

template <bool kRecomputes>
struct ExpandBackwardOp {
  static constexpr bool kMultiplies = kRecomputes, kWeightIsWideMajor = true, kCanContract = kRecomputes;
  static constexpr int kWideInputs = kRecomputes ? 1 : 2, kSums = 0, kStages = 3;
  static constexpr SliceSums kSumKind = SliceSums::none;

  struct Channel {
    float scale, via_variance, via_mean;
  };
  EFFNET_DEVICE static Channel channel(const SliceProblem& problem, int c) {
    return {problem.norm.scale()[c], problem.norm.via_variance()[c], problem.norm.via_mean()[c]};
  }

  EFFNET_DEVICE static SliceResult apply(const SliceProblem& /*problem*/, const Channel& channel,
                                         const SliceElement& element, float* /*sums*/) {
    const float normed_e_grad = element.wide_in[0], e = kRecomputes ? element.product : element.wide_in[1];
    const float e_grad = channel.scale * normed_e_grad + (channel.via_variance * e + channel.via_mean);
    return {.out = e_grad, .operand = e_grad};
  }
};

struct ExpandInputGradient {
  static constexpr bool kWeightIsWideMajor = true, kGated = false;
};

std::vector<SliceVariant> expand_backward_variants() {
  return gradient_variants<ExpandBackwardOp<true>, ExpandBackwardOp<false>>();
}

void multiply_input_gradient(Context& context, const ExpandBackward& pass, const real16* e_grad) {
  const PointwiseShape shape = as_one_sample(pass.shape);
  const RowPlan plan = context.plan(
      key_of(shape), [&] { return plan_row_gemm(context.gpu, shape, row_variants<ExpandInputGradient, 4, 6, 7>()); });
  plan.launch(context.gpu, {.rows = shape.pixels,
                            .wide_channels = shape.wide,
                            .narrow_channels = shape.narrow,
                            .wide = e_grad,
                            .weight = static_cast<const real16*>(pass.weight.rounded),
                            .out = pass.x_grad.as<real16>(),
                            .addend = pass.skipped.as<real16>(),
                            .pixels = Divisor(shape.pixels)});
}

}  // namespace

bool expand_backward_fits(const Card& card, const PointwiseShape& shape) {
  return slice_gemm_fits(card, shape, expand_backward_variants());
}

void expand_backward(Context& context, const ExpandBackward& pass) {
  if (pass.weight.grad == nullptr && !pass.x_grad) return;
  Gpu& gpu = context.gpu;
  const PointwiseShape shape = as_one_sample(pass.shape);
  const SliceOptions options{.weight_grad = pass.weight.grad != nullptr, .addend = pass.x_grad && pass.skipped};
  const SlicePlan plan = context.plan(key_of(shape, options.key()),
                                      [&] { return plan_slice_gemm(gpu, shape, options, expand_backward_variants()); });

  SliceProblem problem{.shape = shape,
                       .narrow = pass.x.as<real16>(),
                       .weight = static_cast<const real16*>(pass.weight.rounded),
                       .wide_in = {pass.normed_e_grad.as<real16>(), pass.e.as<real16>()},
                       .norm = pass.e_norm};
  if (pass.x_grad && plan.contracts) {
    problem.narrow_out = pass.x_grad.as<real16>();
    problem.addend = pass.skipped.as<real16>();
  } else if (pass.x_grad) {
    const bool in_place = pass.room_for_e_grad && plan.grid.z == 1;  // or several blocks read each value of dz(E)
    problem.wide_out =
        in_place ? pass.room_for_e_grad.as<real16>() : gpu.scratch.take<real16>(shape.rows() * shape.wide);
  }
  plan.launch(context, problem, pass.weight.grad, context.side.scratch());
  if (problem.wide_out != nullptr) multiply_input_gradient(context, pass, problem.wide_out);
}

}  // namespace effnet::kernels::cuda::fused
