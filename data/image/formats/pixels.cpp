#include <algorithm>
#include <bit>
#include <cmath>

#include "effnet/data/image/formats/formats.h"
#include "effnet/data/image/formats/highlights.h"
#include "effnet/data/image/rows.h"

namespace effnet::formats {

RowCollector::RowCollector(int height, int width, int samples)
    : image_{.height = height, .width = width, .channels = 1}, samples_(samples) {
  image_.pixels.reserve(int64_t{height} * width);
}

void RowCollector::add(const uint8_t* row) {
  std::vector<uint8_t>& pixels = image_.pixels;
  const int width = image_.width;
  if (samples_ == image_.channels) {
    pixels.insert(pixels.end(), row, row + width * samples_);
    return;
  }
  const size_t before = pixels.size();
  pixels.resize(before + width * image_.channels);
  uint8_t* out = &pixels[before];
  if (samples_ == 2) {
    for (int x = 0; x < width; ++x) out[x] = row[2 * x];
  } else if (image_.channels == 3) {
    for (int x = 0; x < width; ++x) std::copy_n(row + 4 * x, 3, out + 3 * x);
  } else if (!copy_if_grey(row, width, samples_, out)) {
    pixels.resize(before);
    image_ = to_rgb(std::move(image_));
    add(row);
  }
}

Image collect_rows(const uint8_t* pixels, int height, int width, int samples) {
  RowCollector rows(height, width, samples);
  for (int64_t y = 0; y < height; ++y) rows.add(pixels + y * width * samples);
  return rows.finish();
}

std::vector<uint8_t> scale_to_bytes(std::span<const uint16_t> samples) {
  const ValueRange range = range_in_use(samples);
  const unsigned least = range.least, greatest = range.greatest;
  unsigned black = 0, white = std::max(std::bit_ceil(greatest + 1) - 1, 255U);
  const auto repeats_its_byte = [](uint16_t sample) { return sample >> 8 == (sample & 0xff); };
  if (std::all_of(samples.begin(), samples.end(), repeats_its_byte)) {  // 8-bit values that were widened
    white = 0xffff;
  } else if (least < greatest && greatest - least < white / 4) {
    black = least;
    white = greatest;
  }
  std::vector<uint8_t> table(white + 1), bytes(samples.size());
  for (unsigned value = least; value <= white; ++value) {
    table[value] = ((value - black) * 255 + (white - black) / 2) / (white - black);
  }
  std::transform(samples.begin(), samples.end(), bytes.begin(),
                 [&](unsigned sample) { return table[std::min(sample, white)]; });
  return bytes;
}

std::vector<uint8_t> stretch_to_bytes(std::span<const float> samples) {
  const ValueRange range = range_in_use(samples);
  const double gain = range.greatest > range.least ? 255 / (range.greatest - range.least) : 0;
  std::vector<uint8_t> bytes(samples.size());
  std::transform(samples.begin(), samples.end(), bytes.begin(), [&](float sample) {
    return std::isfinite(sample) ? std::lrint(std::min((sample - range.least) * gain, 255.0)) : 0;
  });
  return bytes;
}

}  // namespace effnet::formats
