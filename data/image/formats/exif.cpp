#include <libexif/exif-data.h>

#include <algorithm>
#include <memory>

#include "effnet/data/image/formats/formats.h"

namespace effnet::formats {

int exif_orientation(std::string_view exif) {
  constexpr std::string_view kPrefix("Exif\0\0", 6);
  const std::string block = std::string(exif.starts_with(kPrefix) ? "" : kPrefix).append(exif);
  const std::unique_ptr<ExifData, void (*)(ExifData*)> data(exif_data_new_from_data(bytes_of(block), block.size()),
                                                            exif_data_unref);
  // Not exif_data_get_entry(), which would also find the orientation of the embedded thumbnail.
  const ExifEntry* entry = data ? exif_content_get_entry(data->ifd[EXIF_IFD_0], EXIF_TAG_ORIENTATION) : nullptr;
  if (entry == nullptr || entry->format != EXIF_FORMAT_SHORT || entry->size < 2) return 1;
  return exif_get_short(entry->data, exif_data_get_byte_order(data.get()));
}

Image turn_upright(Image image, int orientation) {
  if (orientation < 2 || orientation > 8) return image;
  // The eight are all the ways to swap the axes and to mirror either of the stored ones.
  const bool swap = orientation >= 5;
  const bool mirror_x = orientation == 2 || orientation == 3 || orientation == 7 || orientation == 8;
  const bool mirror_y = orientation == 3 || orientation == 4 || orientation == 6 || orientation == 7;
  Image upright = Image::black(swap ? image.width : image.height, swap ? image.height : image.width, image.channels);
  for (int y = 0; y < image.height; ++y) {
    const uint8_t* from = image.row(mirror_y ? image.height - 1 - y : y);
    for (int x = 0; x < image.width; ++x) {
      uint8_t* to = upright.row(swap ? x : y) + (swap ? y : x) * image.channels;
      const uint8_t* pixel = from + (mirror_x ? image.width - 1 - x : x) * image.channels;
      for (int c = 0; c < image.channels; ++c) to[c] = pixel[c];
    }
  }
  return upright;
}

}  // namespace effnet::formats
