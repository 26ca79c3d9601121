// All chest X-rays share their coarse shape, so the usual perceptual hashes, which keep the lowest frequencies, confuse
// them. What tells two apart is where the ribs cross: some 10 cycles across the picture. That is still coarse enough to
// survive JPEG and a resize to 128 pixels. So a fingerprint is that band of the thumbnail's cosine transform.
#include "effnet/data/copies/fingerprint.h"

#include <xxhash.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstddef>
#include <numbers>
#include <numeric>

#include "effnet/data/image/resize.h"
#include "effnet/kernels/platform/error.h"

namespace effnet {
namespace {

constexpr int kLowestFrequency = 16;  // in half cycles across the picture
constexpr int kFrequencyLimit = 28;   // the band's 256 frequencies lie below this
constexpr double kFadeWidth =
    12;  // pixels, over which the edges fade out so that a frame or a slight crop matters little

struct CosineBand {
  float basis[kThumbnailSize][kFrequencyLimit];  // with the fade folded in
  std::vector<std::array<int, 3>> frequencies;   // {u^2 + v^2, u, v}

  CosineBand() {
    for (int x = 0; x < kThumbnailSize; ++x) {
      const double inset = std::min(x + 0.5, kThumbnailSize - 0.5 - x);
      const double fade = std::pow(std::sin(std::numbers::pi / 2 * std::min(1.0, inset / kFadeWidth)), 2);
      for (int u = 0; u < kFrequencyLimit; ++u)
        basis[x][u] = fade * std::cos(std::numbers::pi * u * (x + 0.5) / kThumbnailSize);
    }
    // Frequencies near the axes are left out: they hold straight edges, such as the collimator's.
    for (int u = 2; u < kFrequencyLimit; ++u) {
      for (int v = 2; v < kFrequencyLimit; ++v) {
        if (u * u + v * v >= kLowestFrequency * kLowestFrequency) frequencies.push_back({u * u + v * v, u, v});
      }
    }
    std::sort(frequencies.begin(), frequencies.end());
    frequencies.resize(Fingerprint::kLength);
  }
};

constexpr std::string_view kFingerprintsHeader = "effnet fingerprints 2\n";
constexpr std::string_view kHeaderWithoutLandmarks = "effnet fingerprints 1\n";

// Fingerprints are stored as they lie in memory.
static_assert(std::endian::native == std::endian::little && std::has_unique_object_representations_v<Fingerprint>);
static_assert(sizeof(Fingerprint) == 3464, "another layout needs another header");

Landmarks landmarks_in(const Image& image) {
  constexpr int kLeastSide = 32;     // smaller pictures have too little detail: strangers would align
  constexpr int kSampledSide = 640;  // so many samples make as good a thumbnail as millions of pixels do
  const int side = std::min(image.height, image.width);
  if (side < kLeastSide) return {};
  if (side < 2 * kSampledSide) return landmarks_of(thumbnail_of(image, kLandmarkSide));
  return landmarks_of(thumbnail_of(resize(image, kSampledSide, kSampledSide, Interpolation::nearest), kLandmarkSide));
}

}  // namespace

Image thumbnail_of(const Image& image, int size) {
  Image small = resize(image, size, size, Interpolation::bilinear);
  if (small.channels == 1) return small;
  Image grey = Image::black(size, size, 1);
  for (size_t i = 0; i < grey.pixels.size(); ++i) {
    const uint8_t* rgb = &small.pixels[3 * i];
    grey.pixels[i] = (299 * rgb[0] + 587 * rgb[1] + 114 * rgb[2] + 500) / 1000;
  }
  return grey;
}

Fingerprint fingerprint_of(const Image& image, const Image& thumbnail) {
  static const CosineBand band;
  const float mean = static_cast<float>(std::accumulate(thumbnail.pixels.begin(), thumbnail.pixels.end(), 0)) /
                     thumbnail.pixels.size();
  float spectrum[kFrequencyLimit][kFrequencyLimit] = {};
  for (int y = 0; y < kThumbnailSize; ++y) {
    float row[kFrequencyLimit] = {};
    for (int x = 0; x < kThumbnailSize; ++x) {
      const float pixel = thumbnail.row(y)[x] - mean;
#pragma GCC unroll kFrequencyLimit  // keeps the row in registers
      for (int v = 0; v < kFrequencyLimit; ++v) row[v] += pixel * band.basis[x][v];
    }
    for (int u = 0; u < kFrequencyLimit; ++u) {
      for (int v = 0; v < kFrequencyLimit; ++v) spectrum[u][v] += band.basis[y][u] * row[v];
    }
  }

  // Amplitudes fall with frequency, which the first factor undoes. The root keeps a few strong ones from deciding.
  std::array<float, Fingerprint::kLength> detail;
  float largest = 1;
  for (int i = 0; i < Fingerprint::kLength; ++i) {
    const auto [squared, u, v] = band.frequencies[i];
    detail[i] = std::copysign(std::sqrt(std::sqrt(squared) * std::abs(spectrum[u][v])), spectrum[u][v]);
    largest = std::max(largest, std::abs(detail[i]));
  }
  Fingerprint fingerprint{
      .content = XXH3_64bits_withSeed(image.pixels.data(), image.pixels.size(), image.width * 4 + image.channels),
      .landmarks = landmarks_in(image)};
  for (int i = 0; i < Fingerprint::kLength; ++i) fingerprint.detail[i] = std::lrint(127 * detail[i] / largest);
  return fingerprint;
}

double similarity(const Fingerprint& a, const Fingerprint& b) {
  int32_t ab = 0, aa = 0, bb = 0;
  for (int i = 0; i < Fingerprint::kLength; ++i) {
    ab += a.detail[i] * b.detail[i];
    aa += a.detail[i] * a.detail[i];
    bb += b.detail[i] * b.detail[i];
  }
  return aa > 0 && bb > 0 ? ab / std::sqrt(static_cast<double>(aa) * bb) : 0;
}

std::string serialize_fingerprints(std::span<const Fingerprint> fingerprints) {
  return std::string(kFingerprintsHeader)
      .append(reinterpret_cast<const char*>(fingerprints.data()), fingerprints.size_bytes());
}

std::vector<Fingerprint> parse_fingerprints(std::string_view bytes) {
  const bool is_version_1 = bytes.starts_with(kHeaderWithoutLandmarks);
  const size_t size = is_version_1 ? offsetof(Fingerprint, landmarks) : sizeof(Fingerprint);
  if (!(is_version_1 || bytes.starts_with(kFingerprintsHeader)) ||
      (bytes.size() - kFingerprintsHeader.size()) % size != 0) {
    throw Error("the fingerprints of the training images are damaged, or from a later version of effnet");
  }
  bytes.remove_prefix(kFingerprintsHeader.size());
  std::vector<Fingerprint> fingerprints(bytes.size() / size);
  for (size_t i = 0; i < fingerprints.size(); ++i)
    bytes.copy(reinterpret_cast<char*>(&fingerprints[i]), size, i * size);
  return fingerprints;
}

}  // namespace effnet
