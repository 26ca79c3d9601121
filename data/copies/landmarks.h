// Recognising a picture after it was mirrored, turned, shifted, zoomed or cropped, as sets are "augmented" before they
// are published. It takes three steps:
//
//   landmarks.cpp         find small spots that can be found again, and describe each in 64 bits
//   landmark_search.cpp   among many pictures, find the pairs that have a few such spots in common
//   alignment.cpp         lay one picture over the other by those spots, and see whether all the rest agrees
//
// Only the last step decides. Strangers share spots too, above all the letters that a hospital burns in.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "effnet/data/image/image.h"

namespace effnet {

// Landmarks are found in the picture squashed to this many pixels a side, in grey.
constexpr int kLandmarkSide = 128;

// Where a spot lies, and the axes that it gives itself. They turn and mirror with the picture.
struct Spot {
  uint8_t x = 0, y = 0;  // in half pixels
  uint8_t angle = 0;     // of the first axis, in 256ths of a turn
  int8_t size = 0;       // in 16ths of a pixel; negative if the second axis points the other way, as in a mirror

  bool operator==(const Spot&) const = default;
};

struct Landmarks {
  static constexpr int kMost = 96;
  static constexpr int kTextureSide = kLandmarkSide / 2;

  std::array<uint64_t, kMost> looks{};  // of the surroundings, along the spot's own axes
  std::array<Spot, kMost> spots{};      // those that are left over have no size
  // The fine detail of the whole picture, at even contrast, in 4 bits a pixel.
  std::array<uint8_t, kTextureSide * kTextureSide / 2> texture{};

  int count() const;
  // From -7 to 7.
  int texture_at(int y, int x) const { return (texture[(y * kTextureSide + x) / 2] >> x % 2 * 4 & 15) - 8; }
  bool operator==(const Landmarks&) const = default;
};

// `grey` has kLandmarkSide pixels a side.
Landmarks landmarks_of(const Image& grey);

// How well two pictures' fine detail agrees once they are aligned: up to 1, and 0 if they cannot be aligned.
double aligned_similarity(const Landmarks& a, const Landmarks& b);
// From here on two pictures count as copies.
constexpr double kAlignedSimilarity = 0.86;

// For each picture, the few others that are most likely its copies, leaving out those of its own family. Each round
// looks anew, and may find what the others missed. In O(n log n) time.
std::vector<std::vector<int>> likely_copies(std::span<const Landmarks* const> pictures, std::span<const int> families,
                                            int round);

// std::popcount is a call into a library on x86, where the oldest processors lack the instruction. This sums the bits
// of each pair, each four and each byte side by side, and the product sums the bytes.
inline int bits_apart(uint64_t a, uint64_t b) {
  uint64_t x = a ^ b;
  x -= x >> 1 & 0x5555555555555555;
  x = (x & 0x3333333333333333) + (x >> 2 & 0x3333333333333333);
  return static_cast<int>(((x + (x >> 4)) & 0x0f0f0f0f0f0f0f0f) * 0x0101010101010101 >> 56);
}

}  // namespace effnet
