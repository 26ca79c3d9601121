// The part of a classifier that turns images into features. It is what transfer learning transfers.
#pragma once

#include "effnet/layers/modules/module.h"
#include "effnet/layers/ops/pool.h"

namespace effnet {

// forward() takes fp32 images, [batch][height][width][3], and gives the last feature maps in fp32.
class Backbone : public Module {
 public:
  // The same maps in the type that the layers store, which on a GPU may have 16 bits.
  virtual Tensor stored_maps(const Tensor& images) { return (*this)(images); }
  // The mean of each feature map: [batch][channels()].
  virtual Tensor pooled(const Tensor& images) { return global_average_pool(stored_maps(images)); }

  // In the order in which they run, with all the parameters among them. The first is the stem.
  virtual std::vector<Module*> blocks() { return {this}; }
  // Freezes so many of the first, or all if there are no more, and thaws the others.
  void freeze_first(int count) {
    freeze(false);
    for (Module* block : blocks()) block->freeze(count-- > 0);
  }

  virtual int channels() const = 0;
  // The side of the feature maps, for square images of this side; 0 if they are too small.
  virtual int map_size(int image_size) const = 0;
};

}  // namespace effnet
