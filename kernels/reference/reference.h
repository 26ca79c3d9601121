// The reference back end: every kernel as the plainest loops that define it, with sums in fp64.
// The CPU back end derives from these classes and replaces what is worth making fast.
#pragma once

#include "effnet/kernels/backend.h"

namespace effnet::kernels::reference {

class Plain : public PlainKernels {
 public:
  void fill(float* y, int64_t count, float value) override;
  void convert(ConstView x, View y, int64_t count) override;
  void accumulate(ConstView x, View y, int64_t count) override;
  void affine(const float* x, float* y, int64_t count, float scale, float shift) override;
  void unary(Unary op, const float* x, float* y, int64_t count) override;
  void unary_backward(Unary op, const float* x, const float* y_grad, float* x_grad, int64_t count) override;
  void binary(Binary op, const Walk& walk, ConstView a, ConstView b, View y) override;
  void rearrange(const Walk& walk, ConstView x, View y) override;
  void reduce(const Reduce& args) override;
  void matmul(const Matmul& args) override;
  void convolve(const Convolve& args) override;
  void convolve_backward(const ConvolveBackward& args) override;
  void depthwise(const Convolve& args) override;
  void depthwise_backward(const ConvolveBackward& args) override;
  void pool(const Pool& pool, ConstView x, View y) override;
  void pool_backward(const Pool& pool, ConstView x, ConstView y_grad, View x_grad) override;
  void batch_norm(Extent extent, const Norm& norm, const float* x, float* y) override;
  void batch_norm_backward(Extent extent, const Norm& norm, const float* x, const float* y_grad,
                           float* x_grad) override;
  void norm_activate(const NormActivate& args) override;
  void norm_activate_backward(const NormActivateBackward& args) override;
  std::unique_ptr<FoldedConvolution> pack_convolution(const Window& window, const FoldedWeight& weights,
                                                      DType type) override;
  void softmax(const float* x, float* y, int64_t rows, int columns) override;
  void loss(const Loss& args) override;
  void dropout_mask(Draw draw, float rate, float* mask, int64_t count) override;
  void augment(const Augment& args) override;
  void update(const Update& args) override;
};

// Each pass is spelled out with plain kernels and temporary tensors: what it computes, not how it saves traffic.
class Fused : public FusedKernels {
 public:
  DType activation_type() const override { return DType::f32; }
  DType stem_type() const override { return DType::f32; }
  bool accepts_stem(const Window& /*stem*/) const override { return true; }
  bool accepts_block(const BlockShape& /*block*/) const override { return true; }
  bool accepts_head(const PointwiseShape& /*head*/) const override { return true; }

  void stem_forward(const StemForward& pass) override;
  void expand_forward(const ExpandForward& pass) override;
  void depthwise_forward(const DepthwiseForward& pass) override;
  void squeeze_forward(const ProjectForward& pass) override;
  void project_forward(const ProjectForward& pass) override;
  void output_forward(const OutputForward& pass) override;
  void head_pool_forward(const HeadPoolForward& pass) override;
  void head_pool_backward(const HeadPoolBackward& pass) override;
  void output_backward(const OutputBackward& pass) override;
  void project_backward(const ProjectBackward& pass) override;
  void depthwise_backward(const DepthwiseBackward& pass) override;
  void expand_backward(const ExpandBackward& pass) override;
  void stem_backward(const StemBackward& pass) override;
};

class Folded : public FoldedKernels {
 public:
  DType activation_type() const override { return DType::f32; }
  bool accepts_stem(const Window& /*stem*/) const override { return true; }
  bool accepts_block(const BlockShape& /*block*/) const override { return true; }
  bool accepts_head(const PointwiseShape& /*head*/) const override { return true; }

  std::unique_ptr<FoldedStem> pack_stem(const Window& stem, const FoldedWeight& weights,
                                        Activation activation) override;
  std::unique_ptr<FoldedBlock> pack_block(const BlockShape& block, const FoldedBlockWeights& weights) override;
  std::unique_ptr<FoldedHead> pack_head(const PointwiseShape& head, const FoldedWeight& weights,
                                        Activation activation) override;
};

}  // namespace effnet::kernels::reference
