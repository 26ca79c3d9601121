// From cached 8-bit images to a network's input, in one pass: warp, brightness and contrast, normalise, erase.
#pragma once

#include <cmath>

#include "effnet/kernels/view.h"

namespace effnet::kernels {

// What is done to one sample. The default leaves it as it is.
struct ImageTransform {
  int32_t image = 0;  // its place in Augment::images
  // Output pixel (row, column) is read, bilinearly, at x = m[0] column + m[1] row + m[2] and
  // y = m[3] column + m[4] row + m[5], where whole numbers are pixels' centres. Beyond the edge is 0.
  float m[6] = {1, 0, 0, 0, 1, 0};
  // Then value = gain pixel + bias, clamped to [0, 1].
  float gain = 1.F / 255, bias = 0;
  // This rectangle of the normalised output is set to 0.
  int32_t erase_top = 0, erase_bottom = 0, erase_left = 0, erase_right = 0;
};

struct Augment {
  int batch = 0, height = 0, width = 0;
  int channels = 0;                            // of the cached images: 1 or 3
  const uint8_t* images = nullptr;             // [any][height][width][channels], at any alignment
  const ImageTransform* transforms = nullptr;  // [batch]
  float mean[3] = {0, 0, 0}, inverse_deviation[3] = {1, 1, 1};
  float* output = nullptr;  // [batch][height][width][3]
};

EFFNET_HOST_DEVICE void augment_pixel(const Augment& args, const ImageTransform& t, int n, int row, int column) {
  float* out = args.output + ((int64_t{n} * args.height + row) * args.width + column) * 3;
  if (row >= t.erase_top && row < t.erase_bottom && column >= t.erase_left && column < t.erase_right) {
    out[0] = out[1] = out[2] = 0;
    return;
  }
  const uint8_t* image = args.images + int64_t{t.image} * args.height * args.width * args.channels;
  const float x = t.m[0] * column + t.m[1] * row + t.m[2], y = t.m[3] * column + t.m[4] * row + t.m[5];
  const int left = static_cast<int>(floorf(x)), top = static_cast<int>(floorf(y));
  const float across = x - left, down = y - top;
  float value = 0;
  for (int c = 0; c < 3; ++c) {
    if (c < args.channels) {
      const auto at = [&](int i, int j) -> float {
        const bool inside = i >= 0 && i < args.height && j >= 0 && j < args.width;
        return inside ? image[(i * args.width + j) * args.channels + c] : 0;
      };
      const float upper = at(top, left) + across * (at(top, left + 1) - at(top, left));
      const float lower = at(top + 1, left) + across * (at(top + 1, left + 1) - at(top + 1, left));
      value = t.gain * (upper + down * (lower - upper)) + t.bias;
      value = value < 0 ? 0 : (value > 1 ? 1 : value);
    }
    out[c] = (value - args.mean[c]) * args.inverse_deviation[c];
  }
}

}  // namespace effnet::kernels
