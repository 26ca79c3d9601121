// ResNet (He, Zhang, Ren and Sun, 2015): a stem and four stages of residual blocks, y = ReLU(x + branch(x)).
// The sum gives the gradient a way past every block, which is what lets a hundred layers train.
//
//   basic branch        3 x 3 -> 3 x 3
//   bottleneck branch   1 x 1 to a quarter of the channels -> 3 x 3 -> 1 x 1 back
//
// Each stage after the first halves the image and doubles the channels. In a bottleneck the stride is on the 3 x 3
// convolution, as in timm and torchvision; the paper has it on the first 1 x 1.
#pragma once

#include <array>

#include "effnet/models/backbones/backbone.h"

namespace effnet {

class ResNet : public Backbone {
 public:
  struct Options {
    std::array<int, 4> blocks;  // in each stage
    bool bottleneck = true;
    float epsilon = 1e-5F;
  };

  explicit ResNet(const Options& options);

  Tensor forward(const Tensor& images) override { return as_f32(stored_maps(images)); }
  Tensor stored_maps(const Tensor& images) override;
  std::vector<Module*> blocks() override;
  int channels() const override { return channels_; }
  int map_size(int image_size) const override { return kernels::ceil_div(image_size, 32); }

 private:
  int channels_ = 64;
  Child<Module> stem_;
  Child<Sequential> blocks_;
};

constexpr ResNet::Options kResNet18{.blocks = {2, 2, 2, 2}, .bottleneck = false};
constexpr ResNet::Options kResNet50{.blocks = {3, 4, 6, 3}};
constexpr ResNet::Options kResNet101{.blocks = {3, 4, 23, 3}};

}  // namespace effnet
