// Pictures as 8-bit pixels: reading them from files, and writing them.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

namespace effnet {

// A file whose header claims more is refused before any memory is taken for it.
constexpr int64_t kMaxImagePixels = 150'000'000;
constexpr int kMaxImageSide = 65'535;

struct Image {
  int height = 0, width = 0;
  int channels = 0;             // 1 (grey) or 3 (red, green, blue)
  std::vector<uint8_t> pixels;  // [height][width][channels]

  static Image black(int height, int width, int channels);

  uint8_t* row(int y) { return pixels.data() + int64_t{y} * width * channels; }
  const uint8_t* row(int y) const { return pixels.data() + int64_t{y} * width * channels; }
  bool operator==(const Image&) const = default;
};

struct DecodedImage {
  Image image;
  uint64_t patient = 0;  // the patient_key() of DICOM's PatientID; 0 where there is none
};

// Decodes by content: JPEG, PNG, TIFF, WebP, DICOM, BMP, GIF, PNM or PSD. The picture comes out upright, without its
// alpha channel, and grey if its three channels are equal. Deeper pixels are scaled from the range in use to 0..255.
// The Error for a file that is cut short or damaged gives the reason alone.
DecodedImage decode_image(std::string_view bytes);
DecodedImage decode_image_file(const std::filesystem::path& path);
// The same, with an Error that also names the file.
Image read_image(const std::filesystem::path& path);

// Whether a name ends like a picture's.
bool has_image_ending(const std::filesystem::path& name);
// Whether a file is DICOM by its header, but a report, a presentation state or the like, which have no pixels.
bool is_dicom_document(const std::filesystem::path& path);
// Whether a file is meant to be a picture, by its name's ending or else by its first bytes.
bool looks_like_image(const std::filesystem::path& path);

// Whether this build reads DICOM (the CMake option EFFNET_DICOM).
bool reads_dicom();

// A grey picture with its channel repeated; a colour picture as it is.
Image to_rgb(Image image);

std::string encode_png(const Image& image);
std::string encode_jpeg(const Image& image, int quality = 90);

}  // namespace effnet
