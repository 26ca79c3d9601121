#include <png.h>
#include <zlib.h>

#include <bit>
#include <cstring>

#include "effnet/data/image/formats/formats.h"

namespace effnet::formats {
namespace {

struct PngReader {
  std::string_view unread;
  std::string failure;
  std::jmp_buf landing{};
  png_structp png;
  png_infop info;

  explicit PngReader(std::string_view bytes)
      : unread(bytes),
        png(png_create_read_struct(PNG_LIBPNG_VER_STRING, this, fail, [](png_structp, png_const_charp) {})),
        info(png_create_info_struct(png)) {
    png_set_read_fn(png, this, read);
  }
  ~PngReader() { png_destroy_read_struct(&png, &info, nullptr); }
  PngReader(const PngReader&) = delete;
  PngReader& operator=(const PngReader&) = delete;

  static void fail(png_structp failed, png_const_charp message) {
    auto* reader = static_cast<PngReader*>(png_get_error_ptr(failed));
    reader->failure = message;
    std::longjmp(reader->landing, 1);
  }

  static void read(png_structp source, png_bytep to, size_t count) {
    std::string_view& rest = static_cast<PngReader*>(png_get_io_ptr(source))->unread;
    if (count > rest.size()) png_error(source, kCutShort);
    std::memcpy(to, rest.data(), count);
    rest.remove_prefix(count);
  }

  template <class Calls>
  void run(const Calls& calls) {
    if (survives(landing, calls)) return;
    throw Error(failure == kCutShort ? failure : fmt::format("the PNG is damaged ({})", failure));
  }

  // An interlaced file visits each row several times, and 16-bit samples cannot be scaled until all are known.
  template <class Sample>
  std::vector<Sample> read_whole(int height, int64_t row_length, int passes) {
    std::vector<Sample> samples(height * row_length);
    run([&] {
      for (int i = 0; i < passes * height; ++i) {
        png_read_row(png, reinterpret_cast<png_bytep>(&samples[i % height * row_length]), nullptr);
      }
    });
    return samples;
  }

  Image read_by_rows(int height, int width, int samples) {
    RowCollector rows(height, width, samples);
    std::vector<uint8_t> row(width * samples);
    run([&] {
      for (int y = 0; y < height; ++y) {
        png_read_row(png, row.data(), nullptr);
        rows.add(row.data());
      }
    });
    return rows.finish();
  }

  int orientation() const {
    png_uint_32 size = 0;
    png_bytep exif = nullptr;
    return png_get_eXIf_1(png, info, &size, &exif) != 0 ? exif_orientation({reinterpret_cast<char*>(exif), size}) : 1;
  }
};

struct PngWriter {
  std::string bytes;
  std::jmp_buf landing{};
  png_structp png = png_create_write_struct(PNG_LIBPNG_VER_STRING, this, fail, [](png_structp, png_const_charp) {});
  png_infop info = png_create_info_struct(png);

  PngWriter() {
    png_set_write_fn(png, this, write, [](png_structp) {});
  }
  ~PngWriter() { png_destroy_write_struct(&png, &info); }
  PngWriter(const PngWriter&) = delete;
  PngWriter& operator=(const PngWriter&) = delete;

  static void fail(png_structp failed, png_const_charp /*message*/) {
    std::longjmp(static_cast<PngWriter*>(png_get_error_ptr(failed))->landing, 1);
  }

  static void write(png_structp target, png_bytep from, size_t count) {
    static_cast<PngWriter*>(png_get_io_ptr(target))->bytes.append(from, from + count);
  }
};

}  // namespace

DecodedImage decode_png(std::string_view bytes) {
  PngReader reader(bytes);
  png_structp png = reader.png;
  reader.run([&] {
    png_set_user_limits(png, PNG_UINT_31_MAX, PNG_UINT_31_MAX);  // check_image_size() has the better message
#ifdef PNG_IGNORE_ADLER32
    png_set_option(png, PNG_IGNORE_ADLER32, PNG_OPTION_ON);  // each chunk's CRC covers the same bytes
#endif
    png_read_info(png, reader.info);
  });
  const int height = png_get_image_height(png, reader.info), width = png_get_image_width(png, reader.info);
  check_image_size(height, width);

  const bool deep = png_get_bit_depth(png, reader.info) == 16;
  int passes = 1;
  reader.run([&] {
    png_set_expand(png);  // palettes to RGB, and 1 to 4 bits to 8
    if (deep) png_set_strip_alpha(png);
    if (deep && std::endian::native == std::endian::little) png_set_swap(png);
    passes = png_set_interlace_handling(png);
    png_read_update_info(png, reader.info);
  });
  const int samples = png_get_channels(png, reader.info);

  Image image;
  if (deep || passes > 1) {
    const std::vector<uint8_t> pixels =
        deep ? scale_to_bytes(reader.read_whole<uint16_t>(height, width * samples, passes))
             : reader.read_whole<uint8_t>(height, width * samples, passes);
    image = collect_rows(pixels.data(), height, width, samples);
  } else {
    image = reader.read_by_rows(height, width, samples);
  }
  reader.run([&] { png_read_end(png, reader.info); });
  return {turn_upright(std::move(image), reader.orientation())};
}

}  // namespace effnet::formats

// A photograph repeats no long strings, so the search for them, which is most of deflate's time, gains nothing. What
// counts is that differences from the row above are small, and get short codes.
std::string effnet::encode_png(const Image& image) {
  formats::PngWriter writer;
  const bool written = formats::survives(writer.landing, [&] {
    png_set_IHDR(writer.png, writer.info, image.width, image.height, 8,
                 image.channels == 1 ? PNG_COLOR_TYPE_GRAY : PNG_COLOR_TYPE_RGB, PNG_INTERLACE_NONE,
                 PNG_COMPRESSION_TYPE_DEFAULT, PNG_FILTER_TYPE_DEFAULT);
    png_set_filter(writer.png, PNG_FILTER_TYPE_BASE, PNG_FILTER_UP);
    png_set_compression_strategy(writer.png, Z_RLE);
    png_write_info(writer.png, writer.info);
    for (int y = 0; y < image.height; ++y) png_write_row(writer.png, image.row(y));
    png_write_end(writer.png, nullptr);
  });
  if (!written) throw Error(fmt::format("cannot encode an image of {} x {} pixels as PNG", image.width, image.height));
  return std::move(writer.bytes);
}
