#include "effnet/data/image/hsv_statistics.h"

#include "effnet/tests/data/pictures.h"

using namespace effnet;
using namespace effnet::testing;

TEST_CASE("the HSV statistics are those of Pillow and SciPy") {
  Image image = pattern(48, 64, 3);
  for (int y = 0; y < 48; ++y) {
    for (int i = 0; i < 64 * 3; ++i) image.row(y)[i] += i % 3 * (i / 3) * y * 7;
  }
  // From Image.convert("HSV"), scipy.stats.skew() and kurtosis(), and numpy.bincount(). Pillow computes the hue in
  // floating point, and lands one level lower for 0.3% of all colours.
  const std::array<double, kHsvStatistics> expected{118.235677, 72.882829, 0.036560,  -1.233843, 0, 0.248372,
                                                    166.975586, 68.608517, -0.849349, -0.320717, 0, 0.011719,
                                                    193.444661, 51.729592, -1.174654, 1.037567,  0, 0.034831};
  const std::array<float, kHsvStatistics> actual = hsv_statistics(image);
  for (int i = 0; i < kHsvStatistics; ++i) {
    INFO(hsv_statistic_names().at(i));
    CHECK(actual[i] == doctest::Approx(expected[i]).epsilon(i < 6 ? 1e-3 : 1e-5));
  }
}

TEST_CASE("a grey picture has constant hue and saturation, and no NaN") {
  Image ramp = Image::black(2, 256, 1);
  for (int i = 0; i < 512; ++i) ramp.pixels[i] = i;
  const std::array<float, kHsvStatistics> statistics = hsv_statistics(ramp);
  CHECK(statistics == hsv_statistics(to_rgb(ramp)));
  CHECK(std::vector(statistics.begin(), statistics.begin() + 12) ==
        std::vector<float>{0, 0, 0, 0, 0, 1, 0, 0, 0, 0, 0, 1});
  CHECK(statistics[12] == 127.5);
  CHECK(statistics[15] == doctest::Approx(-1.2).epsilon(1e-4));  // of a uniform distribution
  CHECK(statistics[16] == 1.F / 256);
  CHECK(statistics[17] == 1.F / 256);
  CHECK(hsv_statistics(Image::black(1, 1, 3))[15] == 0);
}
