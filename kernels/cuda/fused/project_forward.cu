// The projection: a 1 x 1 convolution that normalises, activates and gates its input on the way to the tensor cores.
//
//   O = (SiLU(scale D + shift) gate) W^T,    with the sums of O and O^2, taken before O is rounded
//
// Threads: see row_gemm.cuh. Bytes: D is read once.
#include "effnet/kernels/cuda/fused/passes.h"
#include "effnet/kernels/cuda/fused/row_gemm.cuh"

namespace effnet::kernels::cuda::fused {
namespace {

// A stage's constants are rows of scale, of shift, and of the gate of each sample that the tile touches.
template <class Act>
struct ProjectForwardOp {
  static constexpr bool kWeightIsWideMajor = false, kGated = true;

  EFFNET_DEVICE static int constant_row(const RowProblem& p, int tile_row, int row) {
    return 2 + row / p.pixels - tile_row / p.pixels;
  }

  EFFNET_DEVICE static void fetch_constants(const RowProblem& p, const TileCopier<float>& copier, const SharedRows& to,
                                            int tile_row, int channel, bool new_channels) {
    if (new_channels) copier.copy({to.address, to.stride, 2}, {p.scale_and_shift, 2, p.wide_channels}, 0, channel);
    copier.copy({to.address + 2 * to.stride, to.stride, to.count - 2}, {p.gate, p.samples, p.wide_channels},
                tile_row / p.pixels, channel);
  }

  // Two neighbouring channels of one row.
  EFFNET_DEVICE static uint32_t apply(const RowProblem& p, uint32_t d, SharedAddress constants, int stride,
                                      int gate_row) {
    const auto row = [&](int i) { return shared<float2>(constants + i * stride); };
    const float2 scale = row(0), shift = row(1), gate = row(gate_row);
    return pack_pair<real16>(Act(p.bounds, 0.5F * scale.x * first_of<real16>(d) + 0.5F * shift.x).value() * gate.x,
                             Act(p.bounds, 0.5F * scale.y * second_of<real16>(d) + 0.5F * shift.y).value() * gate.y);
  }
};

template <class Act>
std::vector<RowVariant> project_forward_variants() {
  return row_variants<ProjectForwardOp<Act>, 1, 2, 3, 4, 6, 7>();
}

}  // namespace

void project_forward(Context& context, const ProjectForward& pass) {
  Gpu& gpu = context.gpu;
  const Gating gating = gating_of(context, pass.shape, pass.excite);
  const PointwiseShape& shape = gating.shape;
  const RowPlan plan = context.plan(key_of(shape, 0, pass.activation), [&] {
    return plan_row_gemm(
        gpu, shape, clamps(pass.activation) ? project_forward_variants<Clamp>() : project_forward_variants<Silu>());
  });
  const Parts<double> parts = take_parts<double>(gpu.scratch, plan.grid.y, 2 * shape.narrow);
  plan.launch(gpu, {.rows = static_cast<int>(shape.rows()),
                    .wide_channels = shape.wide,
                    .narrow_channels = shape.narrow,
                    .wide = pass.d.as<real16>(),
                    .weight = static_cast<const real16*>(pass.weight.rounded),
                    .out = pass.o.as<real16>(),
                    .scale_and_shift = pass.d_norm.scale(),
                    .gate = gating.gate,
                    .samples = shape.samples,
                    .pixels = Divisor(shape.pixels),
                    .moments = parts.data,
                    .bounds = bounds_of(pass.activation)});
  settle_norm_forward(gpu, pass.o_norm, parts, shape.rows());
}

}  // namespace effnet::kernels::cuda::fused
