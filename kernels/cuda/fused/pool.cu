// Batch norm, SiLU and the mean over pixels: the squeeze of squeeze-excite, and the end of the head.
//
//   z = scale x + shift,    pooled[n][c] = mean over pixels of SiLU(z)
//   backward (the head only): g = pooled_grad[n][c] SiLU'(z) / pixels, with the sums of g and g x
//
// Threads: see sweep.cuh. Bytes: x is read once; backward also writes g.
#include "effnet/kernels/cuda/fused/passes.h"
#include "effnet/kernels/cuda/fused/sweep.cuh"

namespace effnet::kernels::cuda::fused {
namespace {

template <class Act>
__global__ void __launch_bounds__(kSweepThreads, kSweepBlocks)
    pool_forward_kernel(Sweep sweep, ConstView x, Norm norm, Bounds bounds, float* parts) {
  begin_dependent_work();
  const Eight half_scale = sweep.constants(norm.scale()) * 0.5F, half_shift = sweep.constants(norm.shift()) * 0.5F;
  Eight sums[1] = {};
  sweep.for_each_pixel<7>({x.data}, [&](unsigned /*at*/, const Eight* in) {
#pragma unroll
    for (int i = 0; i < 8; ++i) sums[0][i] += Act(bounds, half_scale[i] * in[0][i] + half_shift[i]).value();
  });
  sweep.write_sums(sums, 1.F / sweep.pixels, parts);
}

template <class Act>
__global__ void __launch_bounds__(kSweepThreads, kSweepBlocks)
    pool_backward_kernel(Sweep sweep, HeadPoolBackward pass, float* parts) {
  begin_dependent_work();
  const Eight half_scale = sweep.constants(pass.e_norm.scale()) * 0.5F;
  const Eight half_shift = sweep.constants(pass.e_norm.shift()) * 0.5F;
  const Eight half_grad = sweep.constants(pass.pooled_grad + sweep.sample() * sweep.channels) * (0.5F / sweep.pixels);
  const Bounds bounds = bounds_of(pass.activation);
  Eight sums[2] = {};
  sweep.for_each_pixel<3>({pass.e.data}, [&](unsigned at, const Eight* in) {
    Eight g;
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      g[i] = half_grad[i] * Act(bounds, half_scale[i] * in[0][i] + half_shift[i]).centred_slope() + half_grad[i];
      sums[0][i] += g[i];
      sums[1][i] += g[i] * in[0][i];
    }
    Sweep::store(pass.normed_e_grad, at, g);
  });
  sweep.write_sums(sums, 1, parts);
}

// Returns the parts of pooled[samples][channels]. A single part is `pooled` itself.
Parts<float> pool_in_parts(Gpu& gpu, Extent extent, ConstView x, const Norm& norm, Activation activation,
                           float* pooled) {
  const Sweep sweep(gpu.card(), extent);
  const int length = extent.samples * extent.channels;
  const Parts<float> parts =
      sweep.runs == 1 ? Parts<float>{pooled, 1, length} : take_parts<float>(gpu.scratch, sweep.runs, length);
  const auto kernel = clamps(activation) ? pool_forward_kernel<Clamp> : pool_forward_kernel<Silu>;
  sweep.launch<1>(gpu, kernel, x, norm, bounds_of(activation), parts.data);
  return parts;
}

}  // namespace

void squeeze_forward(Context& context, const ProjectForward& pass) {
  const Extent extent{pass.shape.samples, pass.shape.pixels, pass.shape.wide};
  excite_forward(context, pass,
                 pool_in_parts(context.gpu, extent, pass.d, pass.d_norm, pass.activation, pass.excite.pooled));
}

void head_pool_forward(Context& context, const HeadPoolForward& pass) {
  const Parts<float> parts = pool_in_parts(context.gpu, pass.extent, pass.e, pass.e_norm, pass.activation, pass.pooled);
  if (parts.data == pass.pooled) return;
  const Reduction reduction{.parts = parts, .length = parts.stride, .total = pass.pooled, .accumulates = false};
  reduce_parts(context.gpu.stream, {&reduction, 1});
}

void head_pool_backward(Context& context, const HeadPoolBackward& pass) {
  Gpu& gpu = context.gpu;
  const Sweep sweep(gpu.card(), pass.extent);
  const Parts<float> parts = take_parts<float>(gpu.scratch, sweep.runs * sweep.samples, 2 * sweep.channels);
  const auto kernel = clamps(pass.activation) ? pool_backward_kernel<Clamp> : pool_backward_kernel<Silu>;
  sweep.launch<2>(gpu, kernel, pass, parts.data);
  settle_norm_backward(gpu, pass.e_norm, parts, sweep.rows(), Products::raw);
}

}  // namespace effnet::kernels::cuda::fused
