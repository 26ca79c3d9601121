// The parts of a fused autograd node. Each runs its passes of kernels/fused.h, and keeps what its backward pass needs.
//
//   MBConv                  FusedExpand, then FusedBlock
//   stem and first block    the stem's pass, then FusedBlock
//   head                    FusedExpand, then the pooling pass
//
// Between two parts go a RawOutput and, backward, the gradient of its normalised value. Neither is an ordinary
// tensor that other ops could use, which is why the parts make one node together.
#pragma once

#include "effnet/layers/mbconv.h"

namespace effnet {

// A convolution's output E, whose reader must still apply the norm and SiLU. Without a norm it is used as it is.
struct RawOutput {
  Tensor e;
  NormUse norm;
};

// X to E.
class FusedExpand {
 public:
  FusedExpand(kernels::FusedKernels& kernels, Tensor x, const Conv2d& conv, const BatchNorm& norm);

  RawOutput forward();
  // dX, with the gradient that `skipped` the block added if it is there. May overwrite normed_e_grad.
  Tensor backward(Tensor normed_e_grad, const Tensor& skipped);

 private:
  kernels::FusedKernels& kernels_;
  kernels::PointwiseShape shape_;
  Tensor x_, weight_;
  RawOutput output_;
};

// E to Y: depthwise, squeeze-excite, project and output.
class FusedBlock {
 public:
  FusedBlock(kernels::FusedKernels& kernels, const MBConv& block, const kernels::BlockShape& shape);

  // `skip` is added to the output if it is there.
  Tensor forward(RawOutput input, const Tensor& skip);
  // The gradient of the input's normalised value.
  Tensor backward(const Tensor& y_grad);

 private:
  bool excites() const { return shape_.squeezed > 0; }
  Tensor activation(Shape shape) const;
  Tensor per_sample(int count) const;
  kernels::PointwiseShape project_shape() const;
  kernels::Excite excite(Direction direction);

  kernels::FusedKernels& kernels_;
  kernels::BlockShape shape_;
  Tensor depthwise_weight_, project_weight_;
  SqueezeExcite::Weights excite_;
  NormUse d_norm_, o_norm_;
  RawOutput input_;
  Tensor d_, o_, pooled_, hidden_, gate_, keep_;
};

Shape output_shape(const kernels::BlockShape& shape);
kernels::PointwiseShape pointwise_shape(const Tensor& x, const Conv2d& conv);

}  // namespace effnet
