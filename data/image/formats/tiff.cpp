#include <tiffio.h>

#include <algorithm>
#include <cstring>
#include <memory>
#include <mutex>

#include "effnet/data/image/formats/formats.h"

namespace effnet::formats {
namespace {

constexpr const char* kBadTiff = "the TIFF is cut short, damaged or of an unusual kind";

// What libtiff needs to read from memory.
struct TiffSource {
  std::string_view bytes;
  toff_t position = 0;

  static tmsize_t read(thandle_t handle, void* to, tmsize_t count) {
    auto& source = *static_cast<TiffSource*>(handle);
    if (source.position >= source.bytes.size()) return 0;
    const size_t copied = source.bytes.copy(static_cast<char*>(to), count, source.position);
    source.position += copied;
    return copied;
  }
  static toff_t size(thandle_t handle) { return static_cast<TiffSource*>(handle)->bytes.size(); }
  static toff_t seek(thandle_t handle, toff_t offset, int origin) {
    toff_t& position = static_cast<TiffSource*>(handle)->position;
    if (origin == SEEK_SET) return position = offset;
    return position = offset + (origin == SEEK_CUR ? position : size(handle));
  }

  std::unique_ptr<TIFF, void (*)(TIFF*)> open() {
    static std::once_flag silenced;  // by default libtiff prints
    std::call_once(silenced, [] {
      TIFFSetErrorHandler(nullptr);
      TIFFSetWarningHandler(nullptr);
    });
    const auto write = [](thandle_t, void*, tmsize_t) -> tmsize_t { return 0; };
    const auto close = [](thandle_t) { return 0; };
    return {TIFFClientOpen("", "rm", this, read, write, seek, close, size, nullptr, nullptr), TIFFClose};
  }
};

template <class Value>
Value tiff_field(TIFF* tiff, uint32_t tag, Value otherwise = 0) {
  TIFFGetFieldDefaulted(tiff, tag, &otherwise);
  return otherwise;
}

struct TiffLayout {
  int height, width;
  int samples, channels;  // stored in a pixel, and kept of them
  int bits, format;
};

// Sample i of a row. libtiff has put whole bytes in the host's order; other depths are packed, high bit first.
float tiff_sample(const uint8_t* row, int64_t i, const TiffLayout& layout) {
  const auto load = [&](auto value) {
    std::memcpy(&value, row + i * sizeof value, sizeof value);
    return static_cast<float>(value);
  };
  const bool is_signed = layout.format == SAMPLEFORMAT_INT;
  if (layout.format == SAMPLEFORMAT_IEEEFP) return layout.bits == 32 ? load(float{}) : load(double{});
  if (layout.bits == 8) return is_signed ? load(int8_t{}) : load(uint8_t{});
  if (layout.bits == 16) return is_signed ? load(int16_t{}) : load(uint16_t{});
  if (layout.bits == 32) return is_signed ? load(int32_t{}) : load(uint32_t{});
  unsigned value = 0;
  for (int64_t bit = i * layout.bits; bit < (i + 1) * layout.bits; ++bit) {
    value = value << 1 | (row[bit / 8] >> (7 - bit % 8) & 1);
  }
  return value;
}

// Grey or RGB samples as they are stored. A strip is read as a tile that is as wide as the picture.
template <class Sample>
std::vector<Sample> read_tiff_samples(TIFF* tiff, const TiffLayout& layout) {
  const bool tiled = TIFFIsTiled(tiff) != 0;
  const bool planar = tiff_field<uint16_t>(tiff, TIFFTAG_PLANARCONFIG) == PLANARCONFIG_SEPARATE;
  const int64_t tile_width = tiled ? tiff_field<uint32_t>(tiff, TIFFTAG_TILEWIDTH) : layout.width;
  const int64_t tile_height = tiled
                                  ? tiff_field<uint32_t>(tiff, TIFFTAG_TILELENGTH)
                                  : std::min<int64_t>(tiff_field<uint32_t>(tiff, TIFFTAG_ROWSPERSTRIP), layout.height);
  check_image_size(tile_height, tile_width);
  const int step = planar ? 1 : layout.samples, wanted = planar ? 1 : layout.channels;
  const int64_t row_bytes = (tile_width * step * layout.bits + 7) / 8;
  std::vector<uint8_t> tile(tile_height * row_bytes);
  std::vector<Sample> samples(int64_t{layout.height} * layout.width * layout.channels);

  const auto read_tile = [&](int64_t top, int64_t left, int plane) {
    const int64_t rows = std::min(tile_height, layout.height - top),
                  columns = std::min(tile_width, layout.width - left);
    const tmsize_t got =
        tiled ? TIFFReadEncodedTile(tiff, TIFFComputeTile(tiff, left, top, 0, plane), tile.data(), tile.size())
              : TIFFReadEncodedStrip(tiff, TIFFComputeStrip(tiff, top, plane), tile.data(), tile.size());
    if (got < rows * row_bytes) throw Error(kBadTiff);
    for (int64_t y = 0; y < rows; ++y) {
      Sample* out = &samples[((top + y) * layout.width + left) * layout.channels + plane];
      for (int64_t x = 0; x < columns; ++x) {
        for (int c = 0; c < wanted; ++c)
          out[x * layout.channels + c] = tiff_sample(&tile[y * row_bytes], x * step + c, layout);
      }
    }
  };
  for (int plane = 0; plane < layout.channels; plane += wanted) {
    for (int64_t top = 0; top < layout.height; top += tile_height) {
      for (int64_t left = 0; left < layout.width; left += tile_width) read_tile(top, left, plane);
    }
  }
  return samples;
}

std::vector<uint8_t> read_tiff_bytes(TIFF* tiff, const TiffLayout& layout) {
  const bool floating = layout.format == SAMPLEFORMAT_IEEEFP;
  const bool known = layout.bits == 32 || (floating ? layout.bits == 64 : layout.bits <= 16);
  if (!known || layout.samples < layout.channels || layout.samples > 8) throw Error(kBadTiff);
  if (floating || layout.format == SAMPLEFORMAT_INT || layout.bits > 16) {
    return stretch_to_bytes(read_tiff_samples<float>(tiff, layout));
  }
  return layout.bits == 8 ? read_tiff_samples<uint8_t>(tiff, layout)
                          : scale_to_bytes(read_tiff_samples<uint16_t>(tiff, layout));
}

// libtiff's own conversion, for palettes, CMYK, YCbCr and fewer than 8 bits. It is of no use for the rest, since it
// keeps only the high byte of a deep sample and multiplies colours by their alpha.
Image convert_tiff(TIFF* tiff, int height, int width, int orientation) {
  std::vector<uint32_t> raster(int64_t{height} * width);
  // Asking for the stored orientation leaves the rows as they are.
  if (TIFFReadRGBAImageOriented(tiff, width, height, raster.data(), orientation, 1) == 0) throw Error(kBadTiff);
  for (uint32_t& pixel : raster) {
    const uint32_t bytes[] = {TIFFGetR(pixel), TIFFGetG(pixel), TIFFGetB(pixel)};
    std::copy_n(bytes, 3, reinterpret_cast<uint8_t*>(&pixel));
  }
  return collect_rows(reinterpret_cast<const uint8_t*>(raster.data()), height, width, 4);
}

}  // namespace

DecodedImage decode_tiff(std::string_view bytes) {
  TiffSource source{bytes};
  const auto file = source.open();
  TIFF* tiff = file.get();
  if (tiff == nullptr) throw Error(kBadTiff);
  const auto height = tiff_field<uint32_t>(tiff, TIFFTAG_IMAGELENGTH),
             width = tiff_field<uint32_t>(tiff, TIFFTAG_IMAGEWIDTH);
  check_image_size(height, width);
  const int photometric = tiff_field<uint16_t>(tiff, TIFFTAG_PHOTOMETRIC, PHOTOMETRIC_MINISBLACK);
  const int orientation = tiff_field<uint16_t>(tiff, TIFFTAG_ORIENTATION);
  const TiffLayout layout{.height = static_cast<int>(height),
                          .width = static_cast<int>(width),
                          .samples = tiff_field<uint16_t>(tiff, TIFFTAG_SAMPLESPERPIXEL),
                          .channels = photometric == PHOTOMETRIC_RGB ? 3 : 1,
                          .bits = tiff_field<uint16_t>(tiff, TIFFTAG_BITSPERSAMPLE),
                          .format = tiff_field<uint16_t>(tiff, TIFFTAG_SAMPLEFORMAT)};
  if (photometric > PHOTOMETRIC_RGB || layout.bits < 8) {
    return {turn_upright(convert_tiff(tiff, layout.height, layout.width, orientation), orientation)};
  }
  std::vector<uint8_t> pixels = read_tiff_bytes(tiff, layout);
  if (photometric == PHOTOMETRIC_MINISWHITE) {
    for (uint8_t& pixel : pixels) pixel = 255 - pixel;
  }
  return {turn_upright(collect_rows(pixels.data(), layout.height, layout.width, layout.channels), orientation)};
}

}  // namespace effnet::formats
