// Laying one picture over another. Landmarks that look alike are matched, the map that most matches agree on is taken
// (by RANSAC), and under it the two textures are compared.
//
// The map is affine, since the pictures were squashed into squares: a crop of one side stretches one axis alone.
#include <algorithm>
#include <cmath>
#include <complex>
#include <numbers>
#include <optional>

#include "effnet/data/copies/landmarks.h"
#include "effnet/tensor/random.h"

namespace effnet {
namespace {

// Points of the plane are complex numbers, so that a product turns and zooms, and a conjugate mirrors.
using Point = std::complex<float>;

constexpr int kMostBitsApartInMatch = 18;
constexpr size_t kLeastMatches = 7, kLeastRoughMatches = 5;
constexpr int kBlockSide = 8;         // in pixels of the texture
constexpr float kMatchTolerance = 2;  // in pixels

// p -> straight * p + mirrored * conj(p) + shift, which can be any affine map.
struct AffineMap {
  Point straight, mirrored, shift;

  Point operator()(Point p) const { return straight * p + mirrored * std::conj(p) + shift; }

  // The logarithm of the factor by which it stretches or shrinks, in the direction where that is most.
  float zoom() const {
    const float a = std::abs(straight), b = std::abs(mirrored);
    return std::log(std::max(a + b, 1 / std::abs(a - b)));
  }
};

struct Match {
  Point from, to;
  Point turn;  // with its zoom, as the two spots' own axes have it
  bool is_mirrored;
};

std::vector<Match> matches_between(const Landmarks& a, const Landmarks& b) {
  const auto place = [](const Spot& spot) { return Point(spot.x, spot.y) / 2.F; };
  const auto axis = [](const Spot& spot) {
    return std::polar<float>(std::abs(spot.size), spot.angle * std::numbers::pi / 128);
  };
  std::vector<Match> matches;
  for (int i = 0, count_a = a.count(), count_b = b.count(); i < count_a; ++i) {
    int best = (kMostBitsApartInMatch + 1) << 8;  // the distance, and below it the place
    for (int j = 0; j < count_b; ++j) best = std::min(best, bits_apart(a.looks[i], b.looks[j]) << 8 | j);
    if (best >> 8 > kMostBitsApartInMatch) continue;
    const Spot &from = a.spots[i], &to = b.spots[best & 255];
    const bool is_mirrored = (from.size < 0) != (to.size < 0);
    matches.push_back(
        {place(from), place(to), axis(to) / (is_mirrored ? std::conj(axis(from)) : axis(from)), is_mirrored});
  }
  return matches;
}

// One match gives a whole map, though a rough one. These are the most matches that roughly agree with one of them.
std::vector<Match> roughly_agreeing(const std::vector<Match>& matches) {
  std::vector<Match> most, agreeing;
  for (const Match& anchor : matches) {
    agreeing.clear();
    for (const Match& match : matches) {
      if (match.is_mirrored != anchor.is_mirrored ||
          std::norm(match.turn - anchor.turn) > 0.25F * std::norm(anchor.turn))
        continue;
      const Point step = match.from - anchor.from,
                  expected = anchor.turn * (anchor.is_mirrored ? std::conj(step) : step);
      if (std::norm(match.to - anchor.to - expected) <= 9 + 0.1F * std::norm(expected)) agreeing.push_back(match);
    }
    if (agreeing.size() > most.size()) most = agreeing;
  }
  return most;
}

// By least squares. None if the points lie on a line.
std::optional<AffineMap> fit_map(std::span<const Match> matches) {
  Point from_mean, to_mean, pp, qp, q_conj_p;
  for (const Match& match : matches) {
    from_mean += match.from / static_cast<float>(matches.size());
    to_mean += match.to / static_cast<float>(matches.size());
  }
  float spread = 0;
  for (const Match& match : matches) {
    const Point p = match.from - from_mean, q = match.to - to_mean;
    spread += std::norm(p);
    pp += p * p;
    qp += q * p;
    q_conj_p += q * std::conj(p);
  }
  const float determinant = spread * spread - std::norm(pp);
  if (determinant <= 0.01F * spread * spread) return std::nullopt;
  AffineMap map{(q_conj_p * spread - qp * std::conj(pp)) / determinant, (qp * spread - q_conj_p * pp) / determinant, 0};
  map.shift = to_mean - map(from_mean);
  return map.zoom() < std::numbers::ln2 ? std::optional(map) : std::nullopt;
}

std::vector<Match> fitting(const std::vector<Match>& matches, const AffineMap& map) {
  std::vector<Match> kept;
  std::copy_if(matches.begin(), matches.end(), std::back_inserter(kept), [&](const Match& match) {
    return std::norm(map(match.from) - match.to) <= kMatchTolerance * kMatchTolerance;
  });
  return kept;
}

std::optional<AffineMap> align(const Landmarks& a, const Landmarks& b) {
  constexpr int kTries = 40;
  const std::vector<Match> matches = matches_between(a, b), likely = roughly_agreeing(matches);
  if (likely.size() < kLeastRoughMatches) return std::nullopt;
  Random random(0);
  const auto any = [&] { return likely[random.below(likely.size())]; };
  std::vector<Match> most;
  for (int attempt = 0; attempt < kTries; ++attempt) {
    const std::optional<AffineMap> map = fit_map(std::array{any(), any(), any()});
    if (!map) continue;
    if (std::vector<Match> kept = fitting(matches, *map); kept.size() > most.size()) most = std::move(kept);
  }
  const std::optional<AffineMap> map = most.size() < kLeastMatches ? std::nullopt : fit_map(most);
  return map ? fit_map(fitting(matches, *map)) : map;
}

// The correlation of the textures in one block of `a`. None if `b` lacks that part, or either is flat there.
std::optional<float> block_correlation(const Landmarks& a, const Landmarks& b, const AffineMap& map, int top,
                                       int left) {
  constexpr int kLast = Landmarks::kTextureSide - 1;
  float aa = 0, bb = 0, ab = 0;
  for (int i = 0; i < kBlockSide * kBlockSide; ++i) {
    const int y = top + i / kBlockSide, x = left + i % kBlockSide;
    const Point p = map(Point(2 * x, 2 * y)) / 2.F;
    if (std::min(p.real(), p.imag()) < 0 || std::max(p.real(), p.imag()) >= kLast) continue;
    const int row = static_cast<int>(p.imag()), column = static_cast<int>(p.real());
    const float down = p.imag() - row, across = p.real() - column;
    const auto in_row = [&](int r) {
      return (1 - across) * b.texture_at(r, column) + across * b.texture_at(r, column + 1);
    };
    const float here = a.texture_at(y, x), there = (1 - down) * in_row(row) + down * in_row(row + 1);
    aa += here * here;
    bb += there * there;
    ab += here * there;
  }
  return std::min(aa, bb) < 0.5F * kBlockSide * kBlockSide ? std::nullopt : std::optional(ab / std::sqrt(aa * bb));
}

}  // namespace

// The textures are compared block by block, without the rim, where frames and markers lie. Two fifths of the blocks
// must agree well and three fifths somewhat. So neither a marker that strangers share nor a black corner that only the
// turned copy has can decide.
double aligned_similarity(const Landmarks& a, const Landmarks& b) {
  constexpr size_t kLeastBlocks = 12;  // of 36
  constexpr float kSomeAgreement = 0.35F;
  const std::optional<AffineMap> map = align(a, b);
  if (!map) return 0;
  std::vector<float> correlations;
  for (int top = kBlockSide; top < Landmarks::kTextureSide - kBlockSide; top += kBlockSide) {
    for (int left = kBlockSide; left < Landmarks::kTextureSide - kBlockSide; left += kBlockSide) {
      if (const auto correlation = block_correlation(a, b, *map, top, left)) correlations.push_back(*correlation);
    }
  }
  std::sort(correlations.begin(), correlations.end());
  const size_t count = correlations.size();
  if (count < kLeastBlocks || correlations[count * 2 / 5] < kSomeAgreement) return 0;
  // A zoom moves other detail into the texture, which costs a true copy about this much. Without the allowance the bar
  // would have to be so low that a patient's X-rays of two days pass it.
  const float allowance = std::min(0.45F * map->zoom(), 0.13F);
  return std::min(correlations[count * 3 / 5] + allowance, 1.F);
}

}  // namespace effnet
