// A landmark is a blob or a saddle, such as where two ribs cross: a place where the picture curves both ways, so that
// the determinant of its second derivatives is large. The picture is blurred more and more, and the blur at which the
// determinant peaks is the landmark's size. That much is Lindeberg's detector, which finds it again at any zoom.
//
// Its surroundings are then read along axes of their own, so that turning or mirroring the picture changes nothing.
// The first axis runs across the ribs or edges there, and both point towards the brighter side. The 64 bits are the
// signs of the lowest frequencies along these axes.
#include "effnet/data/copies/landmarks.h"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace effnet {
namespace {

constexpr int kSide = kLandmarkSide;
constexpr int kBlurs = 7;
constexpr float kFirstBlur = 1.1F, kBlurStep = 1.26F;  // deviations in pixels; three steps double it
constexpr float kContrastBlur = 5;                     // over which the contrast is evened out
constexpr float kLeastContrast = 2;                    // grey levels; keeps flat areas flat
constexpr int kPatchSide = 16;                         // in samples
constexpr float kPatchRadius = 7;                      // in sizes of the landmark
constexpr int kPatchFrequencies = 10;

class Plane {
 public:
  float* operator[](int y) { return &values_[y * kSide]; }
  const float* operator[](int y) const { return &values_[y * kSide]; }

  // Between the pixels; beyond the edge, as at the edge.
  float at(float y, float x) const {
    y = std::clamp(y, 0.F, kSide - 1.001F);
    x = std::clamp(x, 0.F, kSide - 1.001F);
    const int row = static_cast<int>(y), column = static_cast<int>(x);
    const float *upper = (*this)[row] + column, *lower = upper + kSide;
    const float top = upper[0] + (x - column) * (upper[1] - upper[0]);
    return top + (y - row) * (lower[0] + (x - column) * (lower[1] - lower[0]) - top);
  }

 private:
  std::vector<float> values_ = std::vector<float>(kSide * kSide);
};

template <class Function>
Plane plane_of(const Function& value_at) {
  Plane plane;
  for (int y = 0; y < kSide; ++y) {
    float* row = plane[y];
#pragma omp simd
    for (int x = 0; x < kSide; ++x) row[x] = value_at(y, x);
  }
  return plane;
}

void add_rows(const float* a, const float* b, float weight, float* sum) {
#pragma omp simd
  for (int x = 0; x < kSide; ++x) sum[x] += weight * (a[x] + b[x]);
}

// By a Gaussian, down the columns and then along the rows.
Plane blurred(const Plane& plane, float deviation) {
  const int radius = static_cast<int>(std::ceil(2.5F * deviation));
  std::vector<float> weights;  // each serves both sides, so the middle one is halved
  float total = 0;
  for (int k = 0; k <= radius; ++k)
    total += 2 * weights.emplace_back(std::exp(-0.5F * k * k / (deviation * deviation)) / (k == 0 ? 2 : 1));
  Plane result;
  std::vector<float> padded(kSide + 2 * radius);
  float* row = &padded[radius];
  for (int y = 0; y < kSide; ++y) {
    std::fill_n(row, kSide, 0);
    for (int k = 0; k <= radius; ++k)
      add_rows(plane[std::max(y - k, 0)], plane[std::min(y + k, kSide - 1)], weights[k] / total, row);
    std::fill_n(row - radius, radius, row[0]);
    std::fill_n(row + kSide, radius, row[kSide - 1]);
    for (int k = 0; k <= radius; ++k) add_rows(row - k, row + k, weights[k] / total, result[y]);
  }
  return result;
}

// Otherwise all landmarks would lie on letters and wires, and none in the lungs.
Plane at_even_contrast(const Image& grey) {
  const Plane pixels = plane_of([&](int y, int x) { return grey.pixels[y * kSide + x]; });
  const Plane mean = blurred(pixels, kContrastBlur);
  const Plane contrast =
      blurred(plane_of([&](int y, int x) { return std::abs(pixels[y][x] - mean[y][x]); }), kContrastBlur);
  return plane_of([&](int y, int x) { return (pixels[y][x] - mean[y][x]) / (contrast[y][x] + kLeastContrast); });
}

float blur_at(float level) { return kFirstBlur * std::pow(kBlurStep, level); }

// |det H| of the blurred picture, times blur^4 so that all sizes compete on equal terms.
Plane curvature_of(const Plane& plane, float blur) {
  const float gain = blur * blur * blur * blur;
  Plane curvature;
  for (int y = 1; y < kSide - 1; ++y) {
    const float *up = plane[y - 1], *row = plane[y], *down = plane[y + 1];
    float* out = curvature[y];
#pragma omp simd
    for (int x = 1; x < kSide - 1; ++x) {
      const float xx = row[x - 1] - 2 * row[x] + row[x + 1], yy = up[x] - 2 * row[x] + down[x];
      const float xy = (up[x - 1] - up[x + 1] - down[x - 1] + down[x + 1]) / 4;
      out[x] = gain * std::abs(xx * yy - xy * xy);
    }
  }
  return curvature;
}

struct Peak {
  float height, y, x, size;
  int level;
};

// The highest places that are higher than their 26 neighbours in position and blur.
std::vector<Peak> highest_peaks(const std::vector<Plane>& curvatures) {
  constexpr int kMargin = 6;
  constexpr float kLowest = 1e-3;
  // Where a parabola through three values peaks.
  const auto offset = [](float before, float at, float after) {
    return (after - before) / (2 * (2 * at - before - after));
  };
  std::vector<Peak> peaks;
  for (int level = 1; level < kBlurs - 1; ++level) {
    const Plane &finer = curvatures[level - 1], &plane = curvatures[level], &coarser = curvatures[level + 1];
    for (int y = kMargin; y < kSide - kMargin; ++y) {
      for (int x = kMargin; x < kSide - kMargin; ++x) {
        const float height = plane[y][x];
        if (height <= std::max({kLowest, plane[y][x - 1], plane[y][x + 1], plane[y - 1][x], plane[y + 1][x],
                                finer[y][x], coarser[y][x]}))
          continue;
        float highest = 0;
        for (int i = 0; i < 9; ++i) {
          const int row = y + i / 3 - 1, column = x + i % 3 - 1;
          highest = std::max({highest, finer[row][column], plane[row][column], coarser[row][column]});
        }
        if (height < highest) continue;
        peaks.push_back({height, y + offset(plane[y - 1][x], height, plane[y + 1][x]),
                         x + offset(plane[y][x - 1], height, plane[y][x + 1]),
                         blur_at(level + offset(finer[y][x], height, coarser[y][x])), level});
      }
    }
  }
  std::stable_sort(peaks.begin(), peaks.end(), [](const Peak& a, const Peak& b) { return a.height > b.height; });
  peaks.resize(std::min<size_t>(peaks.size(), Landmarks::kMost));
  return peaks;
}

struct PatchBasis {
  float window[kPatchSide];                      // fades out towards the rim, where a distortion moves things most
  float cosines[kPatchFrequencies][kPatchSide];  // times the window
  std::vector<std::array<int, 3>> frequencies;   // {u^2 + v^2, u, v} of each bit

  PatchBasis() {
    for (int i = 0; i < kPatchSide; ++i) {
      const double place = std::numbers::pi * (i + 0.5) / kPatchSide;
      window[i] = std::sin(place);
      for (int u = 0; u < kPatchFrequencies; ++u) cosines[u][i] = window[i] * std::cos(u * place);
    }
    for (int u = 0; u < kPatchFrequencies; ++u) {
      for (int v = 0; v < kPatchFrequencies; ++v) {
        if (u + v > 1) frequencies.push_back({u * u + v * v, u, v});  // (1, 0) and (0, 1) point the axes
      }
    }
    std::sort(frequencies.begin(), frequencies.end());
    frequencies.resize(64);
  }
};

using Patch = std::array<std::array<float, kPatchSide>, kPatchSide>;

Patch patch_around(const Plane& plane, const Peak& peak, float angle) {
  const float step = 2 * kPatchRadius * peak.size / kPatchSide, c = step * std::cos(angle), s = step * std::sin(angle);
  Patch patch;
  for (int j = 0; j < kPatchSide; ++j) {
    for (int i = 0; i < kPatchSide; ++i) {
      const float along = i - (kPatchSide - 1) / 2.F, across = j - (kPatchSide - 1) / 2.F;
      patch[j][i] = plane.at(peak.y + along * s + across * c, peak.x + along * c - across * s);
    }
  }
  return patch;
}

// The direction in which the patch changes most, either way along it: the main axis of its gradients.
float main_angle(const Patch& patch, const PatchBasis& basis) {
  float xx = 0, yy = 0, xy = 0;
  for (int j = 1; j < kPatchSide - 1; ++j) {
    for (int i = 1; i < kPatchSide - 1; ++i) {
      const float weight = basis.window[i] * basis.window[j];
      const float dx = weight * (patch[j][i + 1] - patch[j][i - 1]), dy = weight * (patch[j + 1][i] - patch[j - 1][i]);
      xx += dx * dx;
      yy += dy * dy;
      xy += dx * dy;
    }
  }
  return std::atan2(2 * xy, xx - yy) / 2;
}

void describe(const Plane& plane, const Peak& peak, Spot& spot, uint64_t& look) {
  static const PatchBasis basis;
  const float angle = main_angle(patch_around(plane, peak, 0), basis);
  const Patch patch = patch_around(plane, peak, angle);
  float columns[kPatchFrequencies][kPatchSide] = {};
  for (int v = 0; v < kPatchFrequencies; ++v) {
    for (int j = 0; j < kPatchSide; ++j) {
      for (int i = 0; i < kPatchSide; ++i) columns[v][i] += basis.cosines[v][j] * patch[j][i];
    }
  }
  const auto is_positive = [&](int u, int v) {
    float amplitude = 0;
#pragma omp simd reduction(+ : amplitude)
    for (int i = 0; i < kPatchSide; ++i) amplitude += basis.cosines[u][i] * columns[v][i];
    return amplitude > 0;
  };
  // Reversing an axis changes the sign of the odd frequencies along it.
  const bool reverse_u = is_positive(1, 0), reverse_v = is_positive(0, 1);
  for (int bit = 0; bit < 64; ++bit) {
    const auto [squared, u, v] = basis.frequencies[bit];
    const bool changes_sign = (reverse_u && u % 2 == 1) != (reverse_v && v % 2 == 1);
    look |= uint64_t{is_positive(u, v) != changes_sign} << bit;
  }
  spot = {.x = static_cast<uint8_t>(std::lrint(2 * peak.x)),
          .y = static_cast<uint8_t>(std::lrint(2 * peak.y)),
          .angle = static_cast<uint8_t>(std::lrint(128 * angle / std::numbers::pi) + (reverse_u ? 128 : 0)),
          .size = static_cast<int8_t>(std::lrint(16 * peak.size) * (reverse_u == reverse_v ? 1 : -1))};
}

}  // namespace

int Landmarks::count() const {
  return std::partition_point(spots.begin(), spots.end(), [](const Spot& spot) { return spot.size != 0; }) -
         spots.begin();
}

Landmarks landmarks_of(const Image& grey) {
  std::vector<Plane> blurs, curvatures;
  blurs.push_back(blurred(at_even_contrast(grey), kFirstBlur));
  for (int level = 0; level < kBlurs; ++level) {
    // Two Gaussians in a row add their variances.
    if (level > 0) blurs.push_back(blurred(blurs.back(), blur_at(level - 1) * std::sqrt(kBlurStep * kBlurStep - 1)));
    curvatures.push_back(curvature_of(blurs.back(), blur_at(level)));
  }
  Landmarks landmarks;
  const std::vector<Peak> peaks = highest_peaks(curvatures);
  for (size_t i = 0; i < peaks.size(); ++i)
    describe(blurs[peaks[i].level - 1], peaks[i], landmarks.spots[i], landmarks.looks[i]);

  // The difference of two blurs keeps what is about as fine as the edge of a rib. Strong edges are clipped, since
  // it is the faint detail that no two chests share.
  constexpr float kTextureGain = 150;
  for (int i = 0; i < Landmarks::kTextureSide * Landmarks::kTextureSide; ++i) {
    const int y = i / Landmarks::kTextureSide * 2, x = i % Landmarks::kTextureSide * 2;
    const float detail = std::clamp(kTextureGain * (blurs[1][y][x] - blurs[2][y][x]), -7.F, 7.F);
    landmarks.texture[i / 2] |= (std::lrint(detail) + 8) << i % 2 * 4;
  }
  return landmarks;
}

}  // namespace effnet
