#include "effnet/data/image/source.h"

#include <cmath>
#include <cstring>

#include "effnet/tests/data/pictures.h"

namespace effnet::testing {
namespace {

Image from_reference(const char* name) { return image_from(EncodedImage{reference_file(name)}); }

// The samples that make_references.py has put in a file.
template <class Sample, class Map>
std::vector<Sample> mapped_samples(const Image& image, const Map& map) {
  std::vector<Sample> samples(image.pixels.size());
  std::ranges::transform(image.pixels, samples.begin(), map);
  return samples;
}

long in_twelve_bits(int value) { return std::lrint(value * (4095.0 / 255)); }

}  // namespace

TEST_CASE("pixels in memory give the picture that their file gives") {
  const Image grey = from_reference("grey.png");
  const auto seen = [&](const auto& samples) { return image_from(PixelView{samples.data(), grey.height, grey.width}); };
  CHECK(image_from(fixture("data/references/grey.png")) == grey);
  CHECK(seen(grey.pixels) == grey);
  CHECK(image_from(PixelView{to_rgb(grey).pixels.data(), grey.height, grey.width, 3}) == grey);

  std::vector<uint16_t> deep = mapped_samples<uint16_t>(grey, in_twelve_bits);
  CHECK(seen(deep) == from_reference("12-of-16-bit.png"));
  deep.back() = 65535;
  deep[deep.size() - 2] = 4095;
  CHECK(seen(deep) == from_reference("marked-12-of-16-bit.png"));
  CHECK(seen(mapped_samples<uint16_t>(grey, [](int x) { return 4 * x + 32768; })) ==
        from_reference("offset-16-bit.png"));
  CHECK(seen(mapped_samples<int16_t>(grey, [](int x) { return 8 * x - 1000; })) == from_reference("signed.tif"));
  CHECK(seen(mapped_samples<float>(grey, [](float x) { return x / 100 - 1; })) == from_reference("float.tif"));
}

TEST_CASE("gaps between rows, alpha and the order of rows and colours do not change a picture") {
  const Image rgb = from_reference("rgb.png");
  // Bottom row first, as BGRA. The gaps and alpha are far brighter than the picture, and every other row is unaligned.
  const int64_t stride = rgb.width * 4 * 2 + 5;
  std::vector<uint16_t> memory(rgb.height * stride, 0xfffe);
  char* top = reinterpret_cast<char*>(memory.data()) + (rgb.height - 1) * stride * 2;
  for (int y = 0; y < rgb.height; ++y) {
    for (int i = 0; i < 3 * rgb.width; ++i) {
      const uint16_t sample = in_twelve_bits(rgb.row(y)[i]);
      std::memcpy(top - y * stride + (i / 3 * 4 + 2 - i % 3) * 2, &sample, 2);
    }
  }
  CHECK(image_from(PixelView{.samples = reinterpret_cast<uint16_t*>(top),
                             .height = rgb.height,
                             .width = rgb.width,
                             .channels = 4,
                             .row_bytes = -stride,
                             .bgr = true}) == from_reference("rgb-16-bit.png"));

  const uint8_t with_alpha[] = {1, 200, 2, 200, 99, 3, 200, 4, 200};
  CHECK(image_from(PixelView{with_alpha, 2, 2, 2, 5}) == Image{2, 2, 1, {1, 2, 3, 4}});
}

TEST_CASE("pixels that make no picture are refused") {
  const uint16_t samples[12] = {};
  CHECK_ERROR("no pixels", image_from(PixelView{samples, 0, 4}));
  CHECK_ERROR("the limit", image_from(PixelView{samples, 60'000, 60'000}));
  CHECK_ERROR("5 channels", image_from(PixelView{samples, 1, 2, 5}));
  CHECK_ERROR("row_bytes is 4, but a row's pixels take 8", image_from(PixelView{samples, 3, 4, 1, 4}));
  CHECK_ERROR("null pointer", image_from(PixelView{.height = 3, .width = 4}));
  CHECK_ERROR("in memory: it is not a JPEG", image_from(EncodedImage{"xray.png"}));
}

}  // namespace effnet::testing
