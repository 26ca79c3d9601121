// A network and images that are made up so that two devices' results can be compared.
//
// Freshly initialised weights will not do. With beta = 0 each batch norm and activation amplifies rounding errors,
// until two right gradients have little in common, and a new head's zeros let no gradient through at all. With beta
// near 1 most values lie where the activation is almost straight.
#pragma once

#include <memory>
#include <vector>

#include "effnet/data/image/image.h"
#include "effnet/models/classifier.h"

namespace effnet {

class Specimen {
 public:
  // It depends on nothing but the arguments. The running statistics are those of the images.
  Specimen(Architecture architecture, int size, int images, uint64_t seed);

  // A copy in training mode, whose running statistics become those of each batch. `rounding` applies to its weights.
  std::unique_ptr<Classifier> network(Device device, DType rounding = DType::f32) const;
  // A batch of the images with these numbers.
  Tensor images(const std::vector<int>& numbers, Device device) const;

 private:
  std::unique_ptr<Classifier> original_;
  std::vector<Image> pictures_;
};

// Another network of this one's architecture, with its tensors.
std::unique_ptr<Classifier> copy_of(const Classifier& network, Device device);

}  // namespace effnet
