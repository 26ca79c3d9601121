// Whole layers for inference. With fixed statistics a batch norm is a scale and a shift, which fold into the weights
// and a bias of the convolution before it. Nothing is kept for a backward pass, so E need never reach memory.
//
// A back end packs the folded weights as it likes, once, into an object that then runs on inputs of any size.
// Views have the back end's activation_type(). As in fused.h, "SiLU" stands for the layer's activation.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "effnet/kernels/fused.h"

namespace effnet::kernels {

// In the back end's memory, at any alignment, in the layouts of fused.h. Only packing reads them.
struct FoldedWeight {
  std::span<const float> weight, bias;
};

// A copy, for back ends on the host.
struct KeptWeight {
  std::vector<float> weight, bias;

  explicit KeptWeight(const FoldedWeight& from)
      : weight(from.weight.begin(), from.weight.end()), bias(from.bias.begin(), from.bias.end()) {}
};

struct FoldedBlockWeights {
  FoldedWeight expand;  // empty if the block does not expand
  FoldedWeight depthwise;
  FoldedWeight reduce, restore;  // empty without squeeze-excite
  FoldedWeight project;
};

// y = SiLU(image convolved with weight + bias)
class FoldedStem {
 public:
  virtual ~FoldedStem() = default;
  virtual void run(const Window& window, const float* image, View y) = 0;
};

// a = SiLU(expand(x)), or x;  d = SiLU(depthwise(a));  y = project(d gate(d)), plus x with a skip
class FoldedBlock {
 public:
  virtual ~FoldedBlock() = default;
  virtual void run(const BlockShape& shape, ConstView x, View y) = 0;
};

// pooled[samples][wide] = the mean over pixels of SiLU(x weight^T + bias)
class FoldedHead {
 public:
  virtual ~FoldedHead() = default;
  virtual void run(const PointwiseShape& shape, ConstView x, float* pooled) = 0;
};

// The packed objects must not outlive their back end. Packing takes only the channels, the activation and the kernel's
// size and stride from the shape.
class FoldedKernels {
 public:
  virtual ~FoldedKernels() = default;

  virtual DType activation_type() const = 0;

  virtual bool accepts_stem(const Window& stem) const = 0;
  virtual bool accepts_block(const BlockShape& block) const = 0;
  virtual bool accepts_head(const PointwiseShape& head) const = 0;

  virtual std::unique_ptr<FoldedStem> pack_stem(const Window& stem, const FoldedWeight& weights,
                                                Activation activation) = 0;
  virtual std::unique_ptr<FoldedBlock> pack_block(const BlockShape& block, const FoldedBlockWeights& weights) = 0;
  virtual std::unique_ptr<FoldedHead> pack_head(const PointwiseShape& head, const FoldedWeight& weights,
                                                Activation activation) = 0;
};

}  // namespace effnet::kernels
