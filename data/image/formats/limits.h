// The check that every decoder makes between reading a header and taking memory for the pixels.
#pragma once

#include <fmt/core.h>

#include "effnet/data/image/image.h"
#include "effnet/kernels/platform/error.h"

namespace effnet::formats {

inline void check_image_size(int64_t height, int64_t width) {
  if (height < 1 || width < 1) throw Error("it has no pixels");
  if (height > kMaxImageSide || width > kMaxImageSide || height * width > kMaxImagePixels) {
    throw Error(fmt::format("it claims {} x {} pixels, and the limit is {} million pixels and {} a side", width, height,
                            kMaxImagePixels / 1'000'000, kMaxImageSide));
  }
}

}  // namespace effnet::formats
