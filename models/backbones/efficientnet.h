// EfficientNet (Tan and Le, 2019): a stem, stages of MBConv blocks, and a wide head.
//
// A whole family is one table (family.h) and two multipliers: `width` scales every layer's channels, and `depth`
// every stage's number of blocks. The third dimension of compound scaling, resolution, is just the size of the images.
#pragma once

#include <array>
#include <vector>

#include "effnet/layers/conv_head.h"
#include "effnet/layers/stem.h"
#include "effnet/models/backbones/backbone.h"
#include "effnet/models/backbones/family.h"

namespace effnet {

struct Scaling {
  double width = 1, depth = 1;
  int size = 224;
  float dropout = 0.2F;  // before the classifier
};

// B0 to B7.
constexpr std::array<Scaling, 8> kEfficientNets{{{1.0, 1.0, 224, 0.2F},
                                                 {1.0, 1.1, 240, 0.2F},
                                                 {1.1, 1.2, 260, 0.3F},
                                                 {1.2, 1.4, 300, 0.3F},
                                                 {1.4, 1.8, 380, 0.4F},
                                                 {1.6, 2.2, 456, 0.4F},
                                                 {1.8, 2.6, 528, 0.5F},
                                                 {2.0, 3.1, 600, 0.5F}}};

// The paper's rule: depth 1.2^phi, width 1.1^phi and resolution 1.15^phi, so each step of phi doubles the arithmetic.
Scaling compound_scaling(double phi);

class EfficientNet : public Backbone {
 public:
  struct Options {
    double width = 1, depth = 1;
    Padding padding = Padding::symmetric;  // the tf_ weights need Padding::same and an epsilon of 1e-3
    float epsilon = 1e-5F;
    float stochastic_depth = 0;  // the rate that the blocks' rates grow towards
    Family family = efficientnet_family();
  };

  explicit EfficientNet(const Options& options);

  Tensor forward(const Tensor& images) override { return as_f32(stored_maps(images)); }
  Tensor stored_maps(const Tensor& images) override { return head_(through_blocks(images)); }
  Tensor pooled(const Tensor& images) override { return head_->pooled(through_blocks(images)); }
  std::vector<Module*> blocks() override;
  int channels() const override { return channels_; }
  int map_size(int image_size) const override {
    return static_cast<int>(kernels::ceil_div<int64_t>(image_size, stride_));
  }

 private:
  Tensor through_blocks(const Tensor& images);

  int channels_;
  int64_t stride_ = 2;  // of the stem and all blocks together
  Child<Stem> stem_;
  std::vector<Child<Module>> blocks_;
  Child<ConvHead> head_;
};

}  // namespace effnet
