// Finding the similar pairs among n fingerprints without comparing all n^2 / 2.
//
// A random plane through the origin parts two vectors at an angle t with probability t / pi. So 64 planes give each
// fingerprint a key, and copies tend to have keys that start alike. Sorting by key brings them close, and each is
// compared with its next few neighbours only. One order misses some pairs, so many are tried.
#include "effnet/data/copies/detail_search.h"

#include <algorithm>

#include "effnet/tensor/parallel.h"
#include "effnet/tensor/random.h"

namespace effnet {
namespace {

constexpr int kRotations = 16;  // each gives 256 planes, that is four keys
constexpr int kKeysInRotation = Fingerprint::kLength / 64;
constexpr int kNeighbours = 24;
// Two cheap tests come before the fingerprints are fetched. At the threshold, a fifth of the bits differ.
constexpr int kMostBitsApartInKey = 16, kMostBitsApartInRotation = 62;

using PlaneKeys = std::array<uint64_t, kKeysInRotation>;
using RandomSigns = std::array<int16_t, Fingerprint::kLength>;

// Random signs followed by a Walsh-Hadamard transform are a random rotation in 256 x 8 additions.
PlaneKeys plane_keys(const Fingerprint& fingerprint, const RandomSigns& signs) {
  constexpr int kHalf = Fingerprint::kLength / 2;
  std::array<int16_t, Fingerprint::kLength> x, y;
  for (int i = 0; i < Fingerprint::kLength; ++i) x[i] = fingerprint.detail[i] * signs[i];
  for (int level = 1; level < Fingerprint::kLength; level *= 2, x = y) {
    for (int i = 0; i < kHalf; ++i) {
      y[2 * i] = x[i] + x[i + kHalf];
      y[2 * i + 1] = x[i] - x[i + kHalf];
    }
  }
  PlaneKeys keys{};
  for (int i = 0; i < Fingerprint::kLength; ++i) keys[i / 64] |= uint64_t{x[i] > 0} << i % 64;
  return keys;
}

int keys_apart(const PlaneKeys& a, const PlaneKeys& b) {
  int count = 0;
  for (int k = 0; k < kKeysInRotation; ++k) count += bits_apart(a[k], b[k]);
  return count;
}

// The pairs of `members` that one rotation finds, less those that others of them imply.
std::vector<Copy> pairs_in_rotation(std::span<const Fingerprint* const> fingerprints, const std::vector<int>& members,
                                    double bar, Random random) {
  RandomSigns signs;
  for (int16_t& sign : signs) sign = random.chance(0.5) ? 1 : -1;
  std::vector<PlaneKeys> keys(fingerprints.size());
  for (const int member : members) keys[member] = plane_keys(*fingerprints[member], signs);
  std::vector<Copy> pairs;
  Groups linked(fingerprints.size());
  for (int k = 0; k < kKeysInRotation; ++k) {
    std::vector<std::pair<uint64_t, int>> order;
    order.reserve(members.size());
    for (const int member : members) order.emplace_back(keys[member][k], member);
    std::sort(order.begin(), order.end());
    for (size_t i = 0; i < order.size(); ++i) {
      for (size_t j = i + 1; j < std::min(order.size(), i + 1 + kNeighbours); ++j) {
        if (bits_apart(order[i].first, order[j].first) > kMostBitsApartInKey) continue;
        const int a = std::min(order[i].second, order[j].second), b = std::max(order[i].second, order[j].second);
        if (keys_apart(keys[a], keys[b]) > kMostBitsApartInRotation) continue;
        if (linked.first(a) == linked.first(b)) continue;
        const double value = similarity(*fingerprints[a], *fingerprints[b]);
        if (value >= bar && linked.join(a, b)) pairs.push_back({a, b, false, value});
      }
    }
  }
  return pairs;
}

}  // namespace

std::vector<Copy> similar_pairs(std::span<const Fingerprint* const> fingerprints, const std::vector<int>& members,
                                double bar, Groups& families) {
  std::array<std::vector<Copy>, kRotations> found;
  for_each_item(kRotations, [&](int64_t i) { found[i] = pairs_in_rotation(fingerprints, members, bar, Random(i)); });
  std::vector<Copy> pairs;
  for (const auto& some : found) pairs.insert(pairs.end(), some.begin(), some.end());
  std::stable_sort(pairs.begin(), pairs.end(),
                   [](const Copy& a, const Copy& b) { return a.similarity > b.similarity; });
  std::erase_if(pairs, [&](const Copy& pair) { return !families.join(pair.original, pair.copy); });
  return pairs;
}

}  // namespace effnet
