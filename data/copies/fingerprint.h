// Recognising a picture again after it was renamed, re-encoded or resized, or even mirrored, turned or cropped.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "effnet/data/copies/landmarks.h"
#include "effnet/data/image/image.h"

namespace effnet {

// The whole picture squashed to `size` pixels a side, in grey. Whatever is computed from it depends neither on
// the file's size and aspect ratio nor on a model's input.
constexpr int kThumbnailSize = 64;
Image thumbnail_of(const Image& image, int size = kThumbnailSize);

struct Fingerprint {
  static constexpr int kLength = 256;

  uint64_t content = 0;                  // a hash of all decoded pixels: equal for exact copies
  std::array<int8_t, kLength> detail{};  // points in nearly the same direction for copies that were not moved
  Landmarks landmarks;                   // for those that were; none in a picture of under 32 pixels a side

  bool operator==(const Fingerprint&) const = default;
};

Fingerprint fingerprint_of(const Image& image, const Image& thumbnail);

// The cosine of the angle between the details: near 1 for copies, and 0 if either picture is flat.
double similarity(const Fingerprint& a, const Fingerprint& b);
// From here on two pictures count as copies.
constexpr double kCopySimilarity = 0.8;

struct Copy {
  int original = 0, copy = 0;  // places in the list; original < copy
  bool exact = false;
  double similarity = 1;
};

struct Copies {
  // k versions of one picture give k - 1 pairs, which link them all.
  std::vector<Copy> pairs;
  // For each picture, the first of its versions: itself, if it has no copy.
  std::vector<int> first;
  // Pictures that resemble too many others for all to be copies of one picture, as in synthetic sets, and stay apart.
  int look_alikes = 0;
};

// Among `fingerprints` and then `more`, as if they were one list. In O(n log n) time.
Copies search_for_copies(std::span<const Fingerprint> fingerprints, std::span<const Fingerprint> more = {});
// The same. The result for a long list is kept in the user's cache folder, and later runs take it from there.
Copies find_copies(std::span<const Fingerprint> fingerprints, std::span<const Fingerprint> more = {});
// Only those that similarity() shows, as runs of format version 1 have them.
Copies find_unmoved_copies(std::span<const Fingerprint> fingerprints);

// For each of `images`, whether it or a copy is among `known`.
std::vector<bool> seen_before(std::span<const Fingerprint> images, std::span<const Fingerprint> known);

// 3,464 bytes a picture, after a header with a version. They hold no names, but a blurred picture can be guessed at.
std::string serialize_fingerprints(std::span<const Fingerprint> fingerprints);
std::vector<Fingerprint> parse_fingerprints(std::string_view bytes);

}  // namespace effnet
