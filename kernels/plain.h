// The plain kernels: one operation each, for any shape. No size is zero.
//
// All compute in fp32. On a card a view may also hold 16-bit numbers, which are widened as they are loaded and rounded
// as they are stored. On the host only convert() and accumulate() take those.
#pragma once

#include "effnet/kernels/folded.h"
#include "effnet/kernels/formulas/augment.h"
#include "effnet/kernels/formulas/batch_norm.h"
#include "effnet/kernels/formulas/elementwise.h"
#include "effnet/kernels/formulas/loss.h"
#include "effnet/kernels/formulas/optimizer.h"
#include "effnet/kernels/formulas/pool.h"
#include "effnet/kernels/formulas/random.h"
#include "effnet/kernels/view.h"

namespace effnet::kernels {

// The part of a view that begins at this element.
inline ConstView from_element(ConstView view, int64_t first) {
  return {view.as<char>() + first * size_of(view.dtype), view.dtype};
}
inline View from_element(View view, int64_t first) {
  return {view.as<char>() + first * size_of(view.dtype), view.dtype};
}

enum class Reduction : uint8_t { sum, max };

// y[outer][inner] = sum or max over l of x[outer][l][inner]. The max of a NaN is NaN.
struct Reduce {
  Reduction op;
  int64_t outer, length, inner;
  ConstView x;
  float* y;
};

// For each of `batch` products, c[m][n] = a[m][k] b[k][n]. A transposed operand is stored as [k][m] or [n][k].
struct Matmul {
  int batch = 1, m, n, k;
  bool transpose_a = false, transpose_b = false;
  const float *a, *b;
  float* c;
};

// `fast` lets a full convolution round more: a CPU may take Winograd's way, and a GPU cuDNN's.
enum class Arithmetic : uint8_t { exact, fast };

// y = x convolved with weight. A full convolution's weight is [out_channels][kernel_height][kernel_width][channels];
// a depthwise one's is [kernel_height][kernel_width][channels]. All views have one type: fp32, if it is depthwise.
struct Convolve {
  Window window;
  ConstView x, weight;
  View y;
  Arithmetic arithmetic = Arithmetic::exact;
};

// Both gradients are overwritten, and either may be null.
struct ConvolveBackward {
  Window window;
  ConstView x, weight, y_grad;
  View x_grad;
  float* weight_grad;
  Arithmetic arithmetic = Arithmetic::exact;
};

// What follows a full convolution, where z is its batch norm:
//
//   y = keep activation(z(x) + inner_skip) + outer_skip
//
// ResNets add their skip before the activation, and EfficientNets after it. Either may be null.
struct NormActivate {
  Extent extent;
  Norm norm;
  Activation activation = Activation::none;
  ConstView x, inner_skip, outer_skip;
  const float* keep = nullptr;  // stochastic depth's factor, [samples]; null for 1
  View y;
  bool is_settled = false;  // the pass that wrote x has settled the norm
};

// The outer skip's gradient is y_grad itself. Either of the two others may be null.
struct NormActivateBackward {
  Extent extent;
  Norm norm;
  Activation activation = Activation::none;
  ConstView x, inner_skip;
  const float* keep = nullptr;
  ConstView y_grad;
  View x_grad, inner_skip_grad;
};

// A full convolution with a batch norm folded in, as in folded.h, and with Arithmetic::fast.
class FoldedConvolution {
 public:
  // y = activation(x convolved with weight + bias + inner_skip) + outer_skip
  struct Call {
    Window window;
    Activation activation = Activation::none;
    ConstView x, inner_skip, outer_skip;
    View y;
  };

  virtual ~FoldedConvolution() = default;
  virtual void run(const Call& call) = 0;
};

class PlainKernels {
 public:
  virtual ~PlainKernels() = default;

  virtual void fill(float* y, int64_t count, float value) = 0;
  // From any type to a floating-point one, rounding to the nearest even.
  virtual void convert(ConstView x, View y, int64_t count) = 0;
  // y += x, both of one floating-point type.
  virtual void accumulate(ConstView x, View y, int64_t count) = 0;
  // y = scale x + shift. y may be x.
  virtual void affine(const float* x, float* y, int64_t count, float scale, float shift) = 0;

  virtual void unary(Unary op, const float* x, float* y, int64_t count) = 0;
  virtual void unary_backward(Unary op, const float* x, const float* y_grad, float* x_grad, int64_t count) = 0;
  // y[i] = op(a[first offset of i], b[second offset of i]): strides of zero broadcast.
  virtual void binary(Binary op, const Walk& walk, ConstView a, ConstView b, View y) = 0;
  // y[second offset of i] = x[first offset of i]: permutes, slices and joins. x and y take any alignment.
  virtual void rearrange(const Walk& walk, ConstView x, View y) = 0;
  virtual void reduce(const Reduce& args) = 0;
  virtual void matmul(const Matmul& args) = 0;

  virtual void convolve(const Convolve& args) = 0;
  virtual void convolve_backward(const ConvolveBackward& args) = 0;
  virtual void depthwise(const Convolve& args) = 0;
  virtual void depthwise_backward(const ConvolveBackward& args) = 0;
  virtual void pool(const Pool& pool, ConstView x, View y) = 0;
  virtual void pool_backward(const Pool& pool, ConstView x, ConstView y_grad, View x_grad) = 0;

  // Settles `norm` (see formulas/batch_norm.h) and applies it.
  virtual void batch_norm(Extent extent, const Norm& norm, const float* x, float* y) = 0;
  // x_grad may be null.
  virtual void batch_norm_backward(Extent extent, const Norm& norm, const float* x, const float* y_grad,
                                   float* x_grad) = 0;
  // The same, with skips and an activation after the norm.
  virtual void norm_activate(const NormActivate& args) = 0;
  virtual void norm_activate_backward(const NormActivateBackward& args) = 0;
  // For calls whose x and y have this type.
  virtual std::unique_ptr<FoldedConvolution> pack_convolution(const Window& window, const FoldedWeight& weights,
                                                              DType type) = 0;

  // Over each row of x[rows][columns].
  virtual void softmax(const float* x, float* y, int64_t rows, int columns) = 0;
  virtual void loss(const Loss& args) = 0;

  // mask[i] = dropout_factor(key_of(draw), i, rate)
  virtual void dropout_mask(Draw draw, float rate, float* mask, int64_t count) = 0;
  virtual void augment(const Augment& args) = 0;
  // begin_update() on the gradients' sum of squares, then the rule for every weight.
  virtual void update(const Update& args) = 0;
};

}  // namespace effnet::kernels
