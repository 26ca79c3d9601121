// The passes of an MBConv block in training. No normalised or activated tensor is ever stored: only the raw outputs of
// the convolutions, E, D and O. Whoever writes one settles its batch norm, and whoever reads one applies that.
//
//   X -expand-> E -norm, SiLU, depthwise-> D -norm, SiLU, gate, project-> O -norm, keep, + X-> Y
//
// Backward mirrors it. Whoever writes the gradient of a normalised value settles that norm's backward constants, and
// whoever reads it forms the gradient of the raw value while loading (see formulas/batch_norm.h).
//
//   dY -output-> dO -project-> G -depthwise-> dz(E) -expand-> dX
//
// z(E) is E normalised: scale E + shift with E's norm. Its gradient dz(E) is `normed_e_grad` in the code.
// Views have the back end's activation_type(), except the stem's E. Gradients of parameters are added to, and may be
// null when a parameter is frozen.
//
// "SiLU" stands for a pass's `activation`, also inside squeeze-excite. A block without squeeze-excite has no squeeze
// pass, and null pointers for what that would leave: its gate counts as 1, and its squeeze_grad as 0.
#pragma once

#include "effnet/kernels/formulas/activation.h"
#include "effnet/kernels/formulas/batch_norm.h"
#include "effnet/kernels/view.h"

namespace effnet::kernels {

struct Weight {
  const float* value = nullptr;
  const void* rounded = nullptr;  // the same values in activation_type()
  float* grad = nullptr;
};

struct BlockShape {
  int in_channels = 0;
  Window depthwise;                    // its channels are the expanded ones
  int squeezed = 0, out_channels = 0;  // `squeezed` is 0 without squeeze-excite
  bool expands = true, has_skip = false;
  Activation activation = Activation::silu;

  Extent input() const { return {depthwise.batch, depthwise.height * depthwise.width, in_channels}; }
  Extent output() const { return {depthwise.batch, depthwise.out_height * depthwise.out_width, out_channels}; }
  bool operator==(const BlockShape&) const = default;
};

// A 1 x 1 convolution between a block's narrow and wide sides.
struct PointwiseShape {
  int samples = 0, pixels = 0, narrow = 0, wide = 0;

  int64_t rows() const { return int64_t{samples} * pixels; }
};

// E = image convolved with weight[out_channels][3][3][3], at stride 2. E has the back end's stem_type().
struct StemForward {
  Window window;
  const float* image;
  Weight weight;
  View e;
  Norm e_norm;
};

// dE = scale dz(E) + via_variance E + via_mean gives weight.grad. The image gets no gradient.
struct StemBackward {
  Window window;
  const float* image;
  Weight weight;
  ConstView e;
  Norm e_norm;
  ConstView normed_e_grad;
};

// E = X weight^T, with weight[wide][narrow].
struct ExpandForward {
  PointwiseShape shape;
  ConstView x;
  Weight weight;
  View e;
  Norm e_norm;
};

// With dE as in the stem, weight.grad += dE^T X and dX = dE weight + skipped.
struct ExpandBackward {
  PointwiseShape shape;
  ConstView x;
  Weight weight;
  ConstView e;
  Norm e_norm;
  ConstView normed_e_grad;
  ConstView skipped;     // the gradient that bypassed the block; may be null
  View x_grad;           // may be null
  View room_for_e_grad;  // normed_e_grad again if the pass may overwrite it with dE, or null
};

// D = A convolved with weight[k][k][channels], where A = SiLU(z(E)). A block that does not expand has no e_norm, and
// then A = E, which is its input. A back end with 16-bit activations also takes a pass with neither norm, which is the
// bare convolution, for comparing with other libraries.
struct DepthwiseForward {
  Window window;
  ConstView e;
  Norm e_norm;
  Weight weight;
  View d;
  Norm d_norm;
  Activation activation = Activation::silu;
};

// dD = scale (gate G + squeeze_grad SiLU'(z(D))) + via_variance D + via_mean gives weight.grad and dA.
// Then dz(E) = dA SiLU'(z(E)), or just dA without e_norm. In the bare convolution dD = G.
struct DepthwiseBackward {
  Window window;
  ConstView e;
  Norm e_norm;
  Weight weight;
  ConstView d;
  Norm d_norm;
  ConstView g;
  const float *gate, *squeeze_grad;  // [samples][channels]
  View normed_e_grad;
  Activation activation = Activation::silu;
};

// Squeeze-excite: its weights, and what its forward pass leaves for the others. See formulas/excite.h.
struct Excite {
  int squeezed = 0;
  Weight reduce, reduce_bias;    // [squeezed][channels] and [squeezed]
  Weight restore, restore_bias;  // [squeezed][channels] and [channels]
  float* pooled = nullptr;       // [samples][channels]
  float* hidden = nullptr;       // [samples][squeezed], before SiLU
  float* gate = nullptr;         // [samples][channels]
};

// Two passes take these. Squeeze: pooled = the mean of SiLU(z(D)) over pixels, then hidden and gate.
// Project: O = (SiLU(z(D)) gate) weight^T, with weight[narrow][wide].
struct ProjectForward {
  PointwiseShape shape;
  ConstView d;
  Norm d_norm;
  Excite excite;
  Weight weight;
  View o;
  Norm o_norm;
  Activation activation = Activation::silu;
};

// With dA = dO weight, G = dA SiLU'(z(D)). Also weight.grad, the whole backward pass of squeeze-excite, which leaves
// squeeze_grad, and the backward constants of d_norm.
struct ProjectBackward {
  PointwiseShape shape;
  ConstView d;
  Norm d_norm;
  Excite excite;
  Weight weight;
  ConstView o_grad;
  View g;
  float* squeeze_grad;  // [samples][wide]
  Activation activation = Activation::silu;
};

// Y = keep z(O) + X
struct OutputForward {
  Extent extent;
  ConstView o;
  Norm o_norm;
  const float* keep;  // stochastic depth's factor, [samples]; null for 1
  ConstView x;        // null without a skip
  View y;
};

// Settles o_norm for g = keep dY. Then dO = scale g + via_variance O + via_mean.
struct OutputBackward {
  Extent extent;
  ConstView o;
  Norm o_norm;
  const float* keep;
  ConstView y_grad;
  View o_grad;
};

// The end of the network, after an expand pass: pooled = the mean of SiLU(z(E)) over pixels.
struct HeadPoolForward {
  Extent extent;
  ConstView e;
  Norm e_norm;
  float* pooled;  // [samples][channels]
  Activation activation = Activation::silu;
};

// dz(E) = pooled_grad SiLU'(z(E)) / pixels
struct HeadPoolBackward {
  Extent extent;
  ConstView e;
  Norm e_norm;
  const float* pooled_grad;
  View normed_e_grad;
  Activation activation = Activation::silu;
};

class FusedKernels {
 public:
  virtual ~FusedKernels() = default;

  virtual DType activation_type() const = 0;
  virtual DType stem_type() const = 0;

  // What is refused runs unfused. A block that follows the stem reads the stem's E, and does not expand.
  virtual bool accepts_stem(const Window& stem) const = 0;
  virtual bool accepts_block(const BlockShape& block) const = 0;
  virtual bool accepts_head(const PointwiseShape& head) const = 0;

  virtual void stem_forward(const StemForward& pass) = 0;
  virtual void expand_forward(const ExpandForward& pass) = 0;
  virtual void depthwise_forward(const DepthwiseForward& pass) = 0;
  virtual void squeeze_forward(const ProjectForward& pass) = 0;
  virtual void project_forward(const ProjectForward& pass) = 0;
  virtual void output_forward(const OutputForward& pass) = 0;
  virtual void head_pool_forward(const HeadPoolForward& pass) = 0;

  virtual void head_pool_backward(const HeadPoolBackward& pass) = 0;
  virtual void output_backward(const OutputBackward& pass) = 0;
  virtual void project_backward(const ProjectBackward& pass) = 0;
  virtual void depthwise_backward(const DepthwiseBackward& pass) = 0;
  virtual void expand_backward(const ExpandBackward& pass) = 0;
  virtual void stem_backward(const StemBackward& pass) = 0;

  // A backward pass may leave the last additions to its parameters' gradients to a side stream, which then reads
  // nothing but the back end's own scratch memory. Calls made after this one see those gradients complete.
  virtual void finish_gradients() {}
};

}  // namespace effnet::kernels
