// The end of an MBConv block: batch norm, stochastic depth and the skip.
//
//   Y = keep[n] (scale O + shift) + X
//   backward, with g = keep[n] dY: first the sums of g and g O, which settle the norm, and then
//   dO = scale g + via_variance O + via_mean
//
// Threads: see sweep.cuh. Bytes: forward 2 or 3 narrow tensors; backward 2, then 3.
#include "effnet/kernels/cuda/fused/passes.h"
#include "effnet/kernels/cuda/fused/sweep.cuh"

namespace effnet::kernels::cuda::fused {
namespace {

EFFNET_DEVICE float kept_share(const Sweep& sweep, const float* keep) {
  return keep != nullptr ? keep[sweep.sample()] : 1;
}

template <bool kSkip>
__global__ void __launch_bounds__(kSweepThreads, kSweepBlocks) output_forward_kernel(Sweep sweep, OutputForward pass) {
  begin_dependent_work();
  const float kept = kept_share(sweep, pass.keep);
  const Eight scale = sweep.constants(pass.o_norm.scale()), shift = sweep.constants(pass.o_norm.shift());
  const auto body = [&](unsigned at, const Eight* in) {
    Eight y;
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      y[i] = kept * (scale[i] * in[0][i] + shift[i]);
      if constexpr (kSkip) y[i] += in[1][i];
    }
    Sweep::store(pass.y, at, y);
  };
  if constexpr (kSkip) {
    sweep.for_each_pixel<4, Direction::backwards>({pass.o.data, pass.x.data}, body);
  } else {
    sweep.for_each_pixel<4, Direction::backwards>({pass.o.data}, body);
  }
}

__global__ void __launch_bounds__(kSweepThreads, kSweepBlocks)
    output_sums_kernel(Sweep sweep, OutputBackward pass, float* parts) {
  begin_dependent_work();
  const float kept = kept_share(sweep, pass.keep);
  Eight sums[2] = {};
  sweep.for_each_pixel<4>({pass.o.data, pass.y_grad.data}, [&](unsigned /*at*/, const Eight* in) {
    sums[0] += in[1];
#pragma unroll
    for (int i = 0; i < 8; ++i) sums[1][i] += in[1][i] * in[0][i];
  });
  sweep.write_sums(sums, kept, parts);
}

__global__ void __launch_bounds__(kSweepThreads, kSweepBlocks)
    output_backward_kernel(Sweep sweep, OutputBackward pass) {
  begin_dependent_work();
  const float kept = kept_share(sweep, pass.keep);
  const Norm& norm = pass.o_norm;
  const Eight scale = sweep.constants(norm.scale()), via_variance = sweep.constants(norm.via_variance());
  const Eight via_mean = sweep.constants(norm.via_mean());
  sweep.for_each_pixel<2, Direction::backwards>({pass.o.data, pass.y_grad.data}, [&](unsigned at, const Eight* in) {
    Eight o_grad;
#pragma unroll
    for (int i = 0; i < 8; ++i) o_grad[i] = scale[i] * (kept * in[1][i]) + (via_variance[i] * in[0][i] + via_mean[i]);
    Sweep::store(pass.o_grad, at, o_grad);
  });
}

}  // namespace

void output_forward(Context& context, const OutputForward& pass) {
  const auto kernel = pass.x ? output_forward_kernel<true> : output_forward_kernel<false>;
  Sweep(context.gpu.card(), pass.extent).launch(context.gpu, kernel, pass);
}

void output_backward(Context& context, const OutputBackward& pass) {
  Gpu& gpu = context.gpu;
  const Sweep sweep(gpu.card(), pass.extent);
  Parts<float> parts;
  if (needs_gradient_sums(pass.o_norm)) {
    parts = take_parts<float>(gpu.scratch, sweep.runs * sweep.samples, 2 * sweep.channels);
    sweep.launch<2>(gpu, output_sums_kernel, pass, parts.data);
  }
  settle_norm_backward(gpu, pass.o_norm, parts, sweep.rows(), Products::raw);
  sweep.launch(gpu, output_backward_kernel, pass);
}

}  // namespace effnet::kernels::cuda::fused
