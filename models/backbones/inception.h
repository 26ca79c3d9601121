// Inception-v3 (Szegedy et al., 2015) and Inception-ResNet-v2 (Szegedy et al., 2016). Both take an image of 299 pixels
// through the same stem to a grid of 35 x 35, and then through blocks for that grid, for 17 x 17 and for 8 x 8, with a
// reduction block between each two. inception_blocks.h explains the blocks.
#pragma once

#include "effnet/models/backbones/backbone.h"
#include "effnet/models/backbones/inception_blocks.h"

namespace effnet {

class Inception : public Backbone {
 public:
  Tensor forward(const Tensor& images) override { return as_f32(stored_maps(images)); }
  Tensor stored_maps(const Tensor& images) override { return layers_(images); }
  std::vector<Module*> blocks() override { return layers_->steps_with_parameters(); }
  int channels() const override { return channels_; }
  int map_size(int image_size) const override;

 protected:
  // Adds the stem, with these names for its five convolutions.
  Inception(const std::vector<std::string>& stem_names, inception::Numbering numbering, float epsilon);

  // Each appends a layer.
  void unit(const std::string& name, const inception::Filters& filters, Padding padding = Padding::none);
  void mixed(const std::string& name, const std::vector<inception::Branch>& branches);
  void residual(const std::string& name, const std::vector<inception::Branch>& branches, float scale, bool relu = true);

 private:
  inception::Numbering numbering_;
  float epsilon_;
  int channels_ = 3;
  Child<Sequential> layers_ = add("", Sequential());
};

// Without the auxiliary classifier, which only served the training on ImageNet.
class InceptionV3 : public Inception {
 public:
  explicit InceptionV3(float epsilon = 1e-3F);
};

class InceptionResNetV2 : public Inception {
 public:
  explicit InceptionResNetV2(float epsilon = 1e-3F);
};

}  // namespace effnet
