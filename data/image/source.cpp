#include "effnet/data/image/source.h"

#include <cstring>

#include "effnet/data/image/formats/formats.h"

namespace effnet {
namespace {

// Grey or RGB samples without gaps. Alpha goes first, or it would count in the scaling.
template <class Kept, class Sample>
std::vector<Kept> dense_samples(const Sample* first, const PixelView& view, int colours) {
  std::vector<Sample> row(int64_t{view.width} * view.channels);
  const int64_t filled = std::ssize(row) * int64_t{sizeof(Sample)},
                stride = view.row_bytes != 0 ? view.row_bytes : filled;
  if (first == nullptr) throw Error("its samples are a null pointer");
  if (stride < filled && stride > -filled) {
    throw Error(fmt::format("row_bytes is {}, but a row's pixels take {} bytes", stride, filled));
  }
  std::vector<Kept> kept(int64_t{view.height} * view.width * colours);
  Kept* out = kept.data();
  for (int64_t y = 0; y < view.height; ++y) {
    std::memcpy(row.data(), reinterpret_cast<const char*>(first) + y * stride, filled);  // a row need not be aligned
    if (view.channels == colours && !view.bgr) {
      out = std::copy(row.begin(), row.end(), out);
      continue;
    }
    for (int x = 0; x < view.width; ++x) {
      for (int c = 0; c < colours; ++c) *out++ = row[x * view.channels + (view.bgr ? colours - 1 - c : c)];
    }
  }
  return kept;
}

Image image_of_pixels(const PixelView& view) {
  formats::check_image_size(view.height, view.width);
  if (view.channels < 1 || view.channels > 4) {
    throw Error(fmt::format("it has {} channels, and an image has 1 to 4, side by side in each pixel", view.channels));
  }
  const int colours = view.channels < 3 ? 1 : 3;
  const auto as_bytes = [&]<class Sample>(const Sample* first) {
    if constexpr (std::is_same_v<Sample, uint8_t>) {
      return dense_samples<uint8_t>(first, view, colours);
    } else if constexpr (std::is_same_v<Sample, uint16_t>) {
      return formats::scale_to_bytes(dense_samples<uint16_t>(first, view, colours));
    } else {
      return formats::stretch_to_bytes(dense_samples<float>(first, view, colours));
    }
  };
  return formats::collect_rows(std::visit(as_bytes, view.samples).data(), view.height, view.width, colours);
}

}  // namespace

Image image_from(const ImageSource& source) {
  if (const auto* file = std::get_if<std::filesystem::path>(&source)) return read_image(*file);
  try {
    const auto* encoded = std::get_if<EncodedImage>(&source);
    return encoded != nullptr ? decode_image(encoded->bytes).image : image_of_pixels(std::get<PixelView>(source));
  } catch (const Error& error) {
    throw Error(fmt::format("cannot read an image in memory: {}", error.what()));
  }
}

}  // namespace effnet
