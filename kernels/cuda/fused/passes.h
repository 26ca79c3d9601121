// The host side of each pass of kernels/fused.h, by the file that holds its kernels. A pass takes what it needs from
// gpu.scratch, which its caller has reset. The `fits` functions say whether shared memory is large enough.
//
// In these files "SiLU" stands for a pass's activation; see ../activations.cuh.
//
// Before a kernel here has waited for the previous one, it touches global memory only with prefetch hints. So the
// passes are safe in any order.
#pragma once

#include "effnet/kernels/cuda/fused/context.h"
#include "effnet/kernels/cuda/fused/sums.h"

namespace effnet::kernels::cuda::fused {

// For passes that do not tell samples apart.
inline PointwiseShape as_one_sample(const PointwiseShape& shape) {
  return {1, static_cast<int>(shape.rows()), shape.narrow, shape.wide};
}

// stem.cu
void stem_forward(Context& context, const StemForward& pass);
void stem_backward(Context& context, const StemBackward& pass);

// expand_forward.cu and expand_backward.cu
bool expand_forward_fits(const Card& card, const PointwiseShape& shape);
bool expand_backward_fits(const Card& card, const PointwiseShape& shape);
void expand_forward(Context& context, const ExpandForward& pass);
void expand_backward(Context& context, const ExpandBackward& pass);

// depthwise_forward.cu and depthwise_backward.cu
void depthwise_forward(Context& context, const DepthwiseForward& pass);
void depthwise_backward(Context& context, const DepthwiseBackward& pass);

// pool.cu
void squeeze_forward(Context& context, const ProjectForward& pass);
void head_pool_forward(Context& context, const HeadPoolForward& pass);
void head_pool_backward(Context& context, const HeadPoolBackward& pass);

// excite.cu. A part of `pooled` is [samples][wide], and one of `sums` is [samples][kExciteSums][wide]: the members of
// ExciteSums, with D in the place of D - mean.
constexpr int kExciteSums = 5;
bool excite_fits(const Card& card, int channels, int squeezed);
// What the projection multiplies by. Without squeeze-excite the batch counts as one sample, whose gate is all ones.
struct Gating {
  PointwiseShape shape;
  const float* gate;
};
Gating gating_of(Context& context, const PointwiseShape& shape, const Excite& excite);
void excite_forward(Context& context, const ProjectForward& pass, Parts<float> pooled);
void excite_backward(Context& context, const ProjectBackward& pass, Parts<float> sums);

// project_forward.cu and project_backward.cu
bool project_backward_fits(const Card& card, const PointwiseShape& shape);
void project_forward(Context& context, const ProjectForward& pass);
void project_backward(Context& context, const ProjectBackward& pass);

// output.cu
void output_forward(Context& context, const OutputForward& pass);
void output_backward(Context& context, const OutputBackward& pass);

}  // namespace effnet::kernels::cuda::fused
