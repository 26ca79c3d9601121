// The baseline that transfer learning has to beat: a small network that learns from the user's images alone.
//
//   3 x 3 convolution, batch norm, ReLU, 2 x 2 max pooling:  three times, with 16, 32 and 64 filters
#pragma once

#include "effnet/models/backbones/backbone.h"

namespace effnet {

class SmallCnn : public Backbone {
 public:
  explicit SmallCnn(float epsilon = 1e-5F);

  Tensor forward(const Tensor& images) override { return as_f32(stored_maps(images)); }
  Tensor stored_maps(const Tensor& images) override { return layers_(images); }
  std::vector<Module*> blocks() override { return layers_->steps_with_parameters(); }
  int channels() const override { return channels_; }
  int map_size(int image_size) const override { return image_size / 8; }

 private:
  int channels_ = 3;
  Child<Sequential> layers_ = add("", Sequential());
};

}  // namespace effnet
