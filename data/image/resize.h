// Resizing that gives Pillow's pixels, since those are what the published weights were trained on.
#pragma once

#include "effnet/data/image/image.h"
#include "effnet/models/preprocessing.h"

namespace effnet {

Image resize(const Image& image, int height, int width, Interpolation interpolation = Interpolation::bicubic);

// The size x size picture that a model sees: squashed, or resized and cropped as timm does.
Image fit_to_input(const Image& image, const Preprocessing& preprocessing);

}  // namespace effnet
