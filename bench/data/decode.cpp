// decode_bench FOLDER [PIXELS]: decodes each image and resizes it to 224 x 224 on one thread, and prints the best of
// five times in milliseconds. PIXELS receives the results as RGB bytes. bench/peers/decode.py compares both with
// Pillow.
#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <cstdio>

#include "effnet/apps/study/stopwatch.h"
#include "effnet/data/dataset/dataset.h"
#include "effnet/data/image/resize.h"
#include "effnet/tensor/io/files.h"

int main(int count, char** arguments) try {
  using namespace effnet;
  if (count < 2) throw std::runtime_error("usage: decode_bench FOLDER [PIXELS]");
  std::string pixels;
  for (const std::string& path : list_images(std::array{std::filesystem::path(arguments[1])})) {
    Image image;
    double best = INFINITY;
    for (int round = 0; round < 5; ++round) {
      const Stopwatch stopwatch;
      image = fit_to_input(read_image(path), {});
      best = std::min(best, stopwatch.seconds());
    }
    fmt::print("{:.3f} {}\n", 1000 * best, path);
    image = to_rgb(image);
    pixels.append(image.pixels.begin(), image.pixels.end());
  }
  if (count > 2) write_file(arguments[2], pixels);
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
