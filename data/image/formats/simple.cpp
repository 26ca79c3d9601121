#include <stb_image.h>

#include <algorithm>
#include <cstdlib>
#include <memory>

#include "effnet/data/image/formats/formats.h"

namespace effnet::formats {
namespace {

// stb_image makes up zeros past the end of a file, so its reads are watched.
struct WatchedSource {
  std::string_view unread;
  const char* buffer = nullptr;  // stb_image's own, which it fills ahead of need
  bool ran_out = false;

  static int read(void* user, char* to, int wanted) {
    auto& source = *static_cast<WatchedSource*>(user);
    if (source.buffer == nullptr) source.buffer = to;
    const int got = source.unread.copy(to, wanted);
    source.unread.remove_prefix(got);
    source.ran_out |= got < (to == source.buffer ? 1 : wanted);
    return got;
  }
  static void skip(void* user, int count) {
    std::string_view& rest = static_cast<WatchedSource*>(user)->unread;
    rest.remove_prefix(std::min<size_t>(count, rest.size()));
  }
  static int at_end(void* user) { return static_cast<WatchedSource*>(user)->unread.empty() ? 1 : 0; }
};

}  // namespace

DecodedImage decode_simple(std::string_view bytes) {
  int width = 0, height = 0, samples = 0;
  if (stbi_info_from_memory(bytes_of(bytes), bytes.size(), &width, &height, &samples) == 0) {
    throw Error("its header is cut short, damaged or of an unusual kind");
  }
  check_image_size(std::abs(int64_t{height}), width);  // a BMP that is stored top down has a negative height
  if (stbi_is_16_bit_from_memory(bytes_of(bytes), bytes.size()) != 0) {
    throw Error("16-bit pixels are read from PNG, TIFF and DICOM only; convert it to one of those");
  }
  WatchedSource source{bytes};
  const stbi_io_callbacks callbacks{WatchedSource::read, WatchedSource::skip, WatchedSource::at_end};
  const std::unique_ptr<uint8_t, void (*)(void*)> pixels(
      stbi_load_from_callbacks(&callbacks, &source, &width, &height, &samples, 3), stbi_image_free);
  if (source.ran_out) throw Error(kCutShort);
  if (!pixels) throw Error(fmt::format("it is damaged or of an unusual kind ({})", stbi_failure_reason()));
  return {collect_rows(pixels.get(), height, width, 3)};
}

}  // namespace effnet::formats
