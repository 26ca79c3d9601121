// The plain kernels on a card. They index in 64 bits, and the order of every sum depends on the shape alone.
#pragma once

#include "effnet/kernels/cuda/blas.h"
#include "effnet/kernels/cuda/cudnn.h"
#include "effnet/kernels/plain.h"

namespace effnet::kernels::cuda {

class CudaPlainKernels final : public PlainKernels {
 public:
  explicit CudaPlainKernels(Gpu& gpu) : gpu_(gpu), blas_(gpu), cudnn_(gpu) {}

  // elementwise.cu
  void copy(void* to, const void* from, size_t bytes);  // for Backend::copy()
  void fill(float* y, int64_t count, float value) override;
  void convert(ConstView x, View y, int64_t count) override;
  void accumulate(ConstView x, View y, int64_t count) override;
  void affine(const float* x, float* y, int64_t count, float scale, float shift) override;
  void unary(Unary op, const float* x, float* y, int64_t count) override;
  void unary_backward(Unary op, const float* x, const float* y_grad, float* x_grad, int64_t count) override;
  void binary(Binary op, const Walk& walk, ConstView a, ConstView b, View y) override;
  void rearrange(const Walk& walk, ConstView x, View y) override;

  // reduce.cu
  void reduce(const Reduce& args) override;
  void matmul(const Matmul& args) override;

  // norm.cu
  void batch_norm(Extent extent, const Norm& norm, const float* x, float* y) override;
  void batch_norm_backward(Extent extent, const Norm& norm, const float* x, const float* y_grad,
                           float* x_grad) override;
  void norm_activate(const NormActivate& args) override;
  void norm_activate_backward(const NormActivateBackward& args) override;

  // folded_convolution.cu
  std::unique_ptr<FoldedConvolution> pack_convolution(const Window& window, const FoldedWeight& weights,
                                                      DType type) override;

  // convolution.cu
  void convolve(const Convolve& args) override;
  void convolve_backward(const ConvolveBackward& args) override;

  // pool.cu
  void pool(const Pool& pool, ConstView x, View y) override;
  void pool_backward(const Pool& pool, ConstView x, ConstView y_grad, View x_grad) override;

  // depthwise.cu
  void depthwise(const Convolve& args) override;
  void depthwise_backward(const ConvolveBackward& args) override;

  // training.cu
  void softmax(const float* x, float* y, int64_t rows, int columns) override;
  void loss(const Loss& args) override;
  void dropout_mask(Draw draw, float rate, float* mask, int64_t count) override;
  void augment(const Augment& args) override;
  void update(const Update& args) override;

 private:
  bool weight_gradient_by_cudnn(const ConvolveBackward& args);

  Gpu& gpu_;
  Blas blas_;
  Cudnn cudnn_;
};

}  // namespace effnet::kernels::cuda
