// The three families of kernels, for one instruction set.
#pragma once

#include "effnet/kernels/cpu/simd/depthwise.h"
#include "effnet/kernels/reference/reference.h"

HWY_BEFORE_NAMESPACE();
namespace effnet::kernels::cpu::HWY_NAMESPACE {

// What is not replaced here costs too little to matter.
class Plain : public reference::Plain {
 public:
  explicit Plain(Workspace& workspace) : workspace_(workspace) {}

  // plain_elementwise.cpp
  void fill(float* y, int64_t count, float value) override;
  void accumulate(ConstView x, View y, int64_t count) override;
  void affine(const float* x, float* y, int64_t count, float scale, float shift) override;
  void unary(Unary op, const float* x, float* y, int64_t count) override;
  void unary_backward(Unary op, const float* x, const float* y_grad, float* x_grad, int64_t count) override;
  void binary(Binary op, const Walk& walk, ConstView a, ConstView b, View y) override;
  void rearrange(const Walk& walk, ConstView x, View y) override;
  void reduce(const Reduce& args) override;
  void augment(const Augment& args) override;
  void update(const Update& args) override;

  // plain_convolve.cpp
  void matmul(const Matmul& args) override;
  void convolve(const Convolve& args) override;
  void convolve_backward(const ConvolveBackward& args) override;
  void depthwise(const Convolve& args) override;
  void depthwise_backward(const ConvolveBackward& args) override;

  // plain_norm.cpp
  void batch_norm(Extent extent, const Norm& norm, const float* x, float* y) override;
  void batch_norm_backward(Extent extent, const Norm& norm, const float* x, const float* y_grad,
                           float* x_grad) override;
  void norm_activate(const NormActivate& args) override;
  void norm_activate_backward(const NormActivateBackward& args) override;

  // folded_convolution.cpp
  std::unique_ptr<FoldedConvolution> pack_convolution(const Window& window, const FoldedWeight& weights,
                                                      DType type) override;

  // plain_pool.cpp
  void pool(const Pool& pool, ConstView x, View y) override;
  void pool_backward(const Pool& pool, ConstView x, ConstView y_grad, View x_grad) override;

 private:
  Workspace& workspace_;
};

// The shapes that the fused and the folded kernels take.
template <class Family>
class Accepting : public Family {
 public:
  DType activation_type() const override { return DType::f32; }
  bool accepts_stem(const Window& stem) const override { return stem.out_channels % kChannelMultiple == 0; }
  bool accepts_block(const BlockShape& block) const override {
    return block.depthwise.channels % kChannelMultiple == 0 && has_fast_depthwise(block.depthwise);
  }
  bool accepts_head(const PointwiseShape& head) const override { return head.wide % kChannelMultiple == 0; }
};

class Fused : public Accepting<FusedKernels> {
 public:
  explicit Fused(Workspace& workspace) : workspace_(workspace) {}

  DType stem_type() const override { return DType::f32; }

  // fused_expand.cpp
  void stem_forward(const StemForward& pass) override;
  void stem_backward(const StemBackward& pass) override;
  void expand_forward(const ExpandForward& pass) override;
  void expand_backward(const ExpandBackward& pass) override;

  // fused_depthwise.cpp
  void depthwise_forward(const DepthwiseForward& pass) override;
  void depthwise_backward(const DepthwiseBackward& pass) override;

  // fused_project.cpp
  void project_forward(const ProjectForward& pass) override;
  void project_backward(const ProjectBackward& pass) override;

  // plain_norm.cpp
  void output_forward(const OutputForward& pass) override;
  void output_backward(const OutputBackward& pass) override;

  // fused_pool.cpp
  void squeeze_forward(const ProjectForward& pass) override;
  void head_pool_forward(const HeadPoolForward& pass) override;
  void head_pool_backward(const HeadPoolBackward& pass) override;

 private:
  Workspace& workspace_;
};

class Folded : public Accepting<FoldedKernels> {
 public:
  explicit Folded(Workspace& workspace) : workspace_(workspace) {}

  std::unique_ptr<FoldedStem> pack_stem(const Window& stem, const FoldedWeight& weights,
                                        Activation activation) override;
  std::unique_ptr<FoldedBlock> pack_block(const BlockShape& block, const FoldedBlockWeights& weights) override;
  std::unique_ptr<FoldedHead> pack_head(const PointwiseShape& head, const FoldedWeight& weights,
                                        Activation activation) override;

 private:
  Workspace& workspace_;
};

}  // namespace effnet::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
