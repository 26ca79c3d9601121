// Random changes that leave a picture's class as it is. They are only drawn here, as a few numbers a sample; the
// `augment` kernel applies them all in one pass.
#pragma once

#include "effnet/data/cache/cache.h"
#include "effnet/kernels/formulas/augment.h"
#include "effnet/tensor/random.h"

namespace effnet {

// 0 turns each off.
struct Augmentation {
  float horizontal_flip = 0, vertical_flip = 0;    // probabilities
  float rotation = 0;                              // up to so many degrees either way
  float horizontal_shift = 0, vertical_shift = 0;  // up to this share of the side either way
  float zoom = 0;                                  // about the centre, by a factor within 1 - zoom .. 1 + zoom
  float crop = 0;                                  // a random part that lacks up to this share of the area
  float brightness = 0, contrast = 0;              // factors within 1 - x .. 1 + x
  float erasing = 0;                               // the probability that a rectangle of 2% to 33% is erased
  // The share of the pictures that are rotated, shifted, zoomed and cropped. Resampling blurs a little, and a network
  // that has seen only blurred pictures is thrown by the sharp ones that it is scored on.
  float warp = 1;

  bool operator==(const Augmentation&) const = default;
  // Throws a UsageError that names a setting out of its range.
  void validate() const;
};

// For a picture of size x size pixels. With all settings off, it only normalises.
kernels::ImageTransform draw_transform(const Augmentation& augmentation, Normalization normalization, int size,
                                       Levels levels, Random random);

}  // namespace effnet
