// A phantom is a sum of soft shapes, brighter where tissue is denser. Its anatomy and exposure are drawn before the
// lesion and whatever its kind, so nothing but the lesion tells the class.
#include "effnet/data/image/phantoms.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <numbers>

#include "effnet/kernels/platform/error.h"
#include "effnet/tensor/parallel.h"

namespace effnet {
namespace {

struct Ellipse {
  double x, y, half_width, half_height;

  // 1 inside and 0 outside, across an edge that is `softness` of the radius wide.
  double cover(double at_x, double at_y, double softness) const {
    const double across = (at_x - x) / half_width, down = (at_y - y) / half_height;
    const double t = std::clamp((1 - std::sqrt(across * across + down * down)) / softness + 0.5, 0.0, 1.0);
    return t * t * (3 - 2 * t);
  }
};

// Smooth noise in -1..1: random values on a grid, interpolated.
class Mottle {
 public:
  Mottle(int cells, Random random) : cells_(cells), values_((cells + 1) * (cells + 1)) {
    for (double& value : values_) value = random.uniform(-1, 1);
  }

  double operator()(double x, double y) const {
    const int column = static_cast<int>(x * cells_), row = static_cast<int>(y * cells_);
    const double *upper = &values_[row * (cells_ + 1) + column], *lower = upper + cells_ + 1;
    const double across = x * cells_ - column, down = y * cells_ - row;
    return (upper[0] + across * (upper[1] - upper[0])) * (1 - down) +
           (lower[0] + across * (lower[1] - lower[0])) * down;
  }

 private:
  int cells_;
  std::vector<double> values_;
};

struct Chest {
  double middle, top;
  Ellipse body, heart;
  Ellipse lungs[2];
  double ribs, rib_phase, rib_slope, exposure;
  Mottle vessels;

  explicit Chest(Random random)
      : middle(random.uniform(0.47, 0.53)), top(random.uniform(-0.03, 0.03)), vessels(24, random.fork(0)) {
    body = {middle, 0.62 + top, random.uniform(0.44, 0.5), random.uniform(0.62, 0.7)};
    heart = {middle + random.uniform(0.03, 0.06), 0.66 + top, random.uniform(0.1, 0.14), random.uniform(0.11, 0.14)};
    for (const int side : {0, 1}) {
      lungs[side] = {middle + (2 * side - 1) * random.uniform(0.19, 0.22), 0.47 + top, random.uniform(0.14, 0.17),
                     random.uniform(0.28, 0.33)};
    }
    ribs = random.uniform(8, 11);
    rib_phase = random.uniform();
    rib_slope = random.uniform(0.6, 1.3);
    exposure = random.uniform(0.85, 1.1);
  }

  double density(double x, double y) const {
    const double air = std::max(lungs[0].cover(x, y, 0.2), lungs[1].cover(x, y, 0.2)) * (1 - heart.cover(x, y, 0.3));
    const double out = x - middle;
    const double rib = std::max(0.0, std::sin(2 * std::numbers::pi * (ribs * (y - rib_slope * out * out) + rib_phase)));
    const double spine = std::max(0.0, 1 - std::abs(out) / 0.05);
    return 0.05 + body.cover(x, y, 0.1) * (0.58 + 0.12 * spine + 0.03 * vessels(x, y)) +
           air * (-0.42 + 0.09 * rib + 0.04 * vessels(x, y));
  }
};

}  // namespace

Phantom draw_phantom(PhantomKind kind, int size, Random random) {
  if (size < 1 || int64_t{size} * size > kMaxImagePixels)
    throw UsageError(fmt::format("a phantom cannot be {} pixels wide", size));
  const Chest chest(random.fork(0));
  const Mottle haze(20, random.fork(1));
  const Ellipse& lung = chest.lungs[random.below(2)];
  const bool is_nodule = kind == PhantomKind::nodule;
  const Lesion lesion{.x = lung.x + random.uniform(-0.3, 0.3) * lung.half_width,
                      .y = lung.y + random.uniform(-0.55, 0.2) * lung.half_height,
                      .radius = is_nodule ? random.uniform(0.045, 0.065) : random.uniform(0.12, 0.16)};
  const Ellipse spot{lesion.x, lesion.y, lesion.radius, lesion.radius};

  Phantom phantom{.image = Image::black(size, size, 1)};
  if (kind != PhantomKind::clear) phantom.lesion = lesion;
  for (int row = 0; row < size; ++row) {
    for (int column = 0; column < size; ++column) {
      const double x = (column + 0.5) / size, y = (row + 0.5) / size;
      double value = chest.density(x, y);
      if (is_nodule) value += 0.6 * spot.cover(x, y, 0.35);
      if (kind == PhantomKind::opacity) value += (0.33 + 0.25 * haze(x, y)) * spot.cover(x, y, 0.7);
      phantom.image.row(row)[column] =
          std::lrint(255 * std::clamp(chest.exposure * value + random.uniform(-0.02, 0.02), 0.0, 1.0));
    }
  }
  return phantom;
}

std::vector<PhantomFile> write_phantoms(const std::filesystem::path& folder, const PhantomOptions& options) {
  constexpr const char* kLabels[] = {"clear", "nodule", "opacity"};
  constexpr int kKinds = std::size(kLabels);
  if (options.train_per_class < 0 || options.test_per_class < 0)
    throw UsageError("the number of phantoms cannot be negative");
  std::vector<PhantomFile> files(kKinds * (options.train_per_class + options.test_per_class));
  for_each_item(files.size(), [&](int64_t i) {
    PhantomFile& file = files[i];
    file.label = kLabels[i % kKinds];
    file.test = i / kKinds >= options.train_per_class;
    file.path =
        folder / (file.test ? "test" : "train") / file.label / fmt::format("{}-{:04}.png", file.label, i / kKinds);
    const Phantom phantom =
        draw_phantom(static_cast<PhantomKind>(i % kKinds), options.size, Random(options.seed).fork(i));
    file.lesion = phantom.lesion;
    std::error_code ignored;  // writing reports it
    std::filesystem::create_directories(file.path.parent_path(), ignored);
    write_file(file.path, encode_png(phantom.image), Sync::skip);
  });
  return files;
}

}  // namespace effnet
