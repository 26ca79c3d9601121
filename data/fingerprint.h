// Recognising a picture again after it was renamed, re-encoded or resized.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "effnet/data/image.h"

namespace effnet {

// The whole picture squashed to kThumbnailSize pixels a side, in grey. Whatever is computed from it depends neither on
// the file's size and aspect ratio nor on a model's input.
constexpr int kThumbnailSize = 64;
Image thumbnail_of(const Image& image);

struct Fingerprint {
  static constexpr int kLength = 256;

  uint64_t content = 0;                  // a hash of all decoded pixels: equal for exact copies
  std::array<int8_t, kLength> detail{};  // points in nearly the same direction for near copies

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
  // Pictures in families too large to be copies of one picture, as in synthetic sets. Only the very closest pair up.
  int look_alikes = 0;
};

// In O(n log n) time.
Copies find_copies(std::span<const Fingerprint> fingerprints);

// For each of `images`, whether it or a copy is among `known`. Like find_copies(), this keeps its result between runs
// by itself.
std::vector<bool> seen_before(std::span<const Fingerprint> images, std::span<const Fingerprint> known);

// 264 bytes a picture, after a header with a version. They hold no names, but a blurred picture can be guessed at.
std::string serialize_fingerprints(std::span<const Fingerprint> fingerprints);
std::vector<Fingerprint> parse_fingerprints(std::string_view bytes);

}  // namespace effnet
