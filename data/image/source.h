// Where a picture comes from: a file, a file's bytes, or pixels that another library has decoded.
#pragma once

#include <variant>

#include "effnet/data/image/image.h"

namespace effnet {

// The whole content of a file, in any format that decode_image() knows.
struct EncodedImage {
  std::string_view bytes;
};

// Upright pixels in the caller's memory, with black lowest. They give the picture that a PNG or TIFF file with the same
// samples would: 16-bit ones are scaled by the depth in use, and signed and floating-point ones by their range.
struct PixelView {
  std::variant<const uint8_t*, const uint16_t*, const int16_t*, const float*> samples;  // of the top left pixel
  int height = 0, width = 0;
  int channels = 1;       // grey, grey and alpha, RGB or RGBA: 1 to 4
  int64_t row_bytes = 0;  // from one row to the row below, which may be negative; 0 if the rows follow without a gap
  bool bgr = false;       // blue comes first, as in OpenCV
};

using ImageSource = std::variant<std::filesystem::path, EncodedImage, PixelView>;

// As decode_image() describes it. Throws an Error that says why not, and names the file if there is one.
Image image_from(const ImageSource& source);

}  // namespace effnet
