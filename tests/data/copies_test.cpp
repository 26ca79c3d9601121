#include <cmath>
#include <numbers>

#include "effnet/data/image/phantoms.h"
#include "effnet/tests/data/pictures.h"

namespace effnet::testing {
namespace {

Fingerprint fingerprint(const Image& image) { return fingerprint_of(image, thumbnail_of(image)); }

Image phantom(int seed) { return draw_phantom(PhantomKind::clear, 128, Random(seed)).image; }

struct Move {
  bool mirror = false;
  double degrees = 0, zoom_x = 1, zoom_y = 1, shift = 0;
};

// What lay outside the picture is black.
Image moved(const Image& image, const Move& move) {
  const double c = std::cos(move.degrees * std::numbers::pi / 180), s = std::sin(move.degrees * std::numbers::pi / 180);
  const int side = 3 * image.width;
  const Image large = resize(image, side, side);
  Image result = Image::black(side, side, 1);
  for (int i = 0; i < side * side; ++i) {
    const int row = i / side;
    const double x = (i % side - side * (0.5 + move.shift)) / move.zoom_x * (move.mirror ? -1 : 1),
                 y = (row - side * 0.5) / move.zoom_y;
    const int from_x = std::lrint(c * x - s * y + side * 0.5), from_y = std::lrint(s * x + c * y + side * 0.5);
    if (std::min(from_x, from_y) >= 0 && std::max(from_x, from_y) < side) result.pixels[i] = large.row(from_y)[from_x];
  }
  return resize(result, image.height, image.width);
}

constexpr Move kMoves[] = {{.mirror = true},
                           {.degrees = 20},
                           {.shift = 0.2},
                           {.zoom_x = 0.8, .zoom_y = 0.8},
                           {.zoom_x = 1.25},
                           {.mirror = true, .degrees = -20, .zoom_x = 1.25, .zoom_y = 1.25, .shift = -0.1},
                           {.degrees = 7, .zoom_y = 1.1},
                           {.mirror = true, .degrees = 180},
                           {.degrees = -3}};

// Each original, followed by its moved copies.
void check_families(const std::vector<Image>& originals) {
  std::vector<Fingerprint> fingerprints;
  std::vector<int> first;
  for (const Image& original : originals) {
    first.insert(first.end(), 1 + std::size(kMoves), fingerprints.size());
    fingerprints.push_back(fingerprint(original));
    for (const Move& move : kMoves) fingerprints.push_back(fingerprint(moved(original, move)));
  }
  const Copies copies = search_for_copies(fingerprints);
  CHECK(copies.first == first);
  CHECK(copies.look_alikes == 0);
}

Image mottled(int seed) { return resize(noise(seed, 24), 128, 128); }

}  // namespace

TEST_CASE("a fingerprint survives re-encoding, resizing and another contrast") {
  const Image image = phantom(1);
  Image brighter = image;
  for (uint8_t& pixel : brighter.pixels) pixel = 255 * std::pow(pixel / 255.0, 0.7);
  const std::vector<Fingerprint> known{fingerprint(phantom(2)), fingerprint(image)};
  const std::vector<Fingerprint> asked{fingerprint(decode_image(encode_jpeg(image, 40)).image),
                                       fingerprint(resize(image, 100, 333)),
                                       fingerprint(brighter),
                                       fingerprint(image),
                                       fingerprint(phantom(3)),
                                       fingerprint(Image::black(4, 4, 1))};
  const std::string bytes = serialize_fingerprints(known);
  CHECK(parse_fingerprints(bytes) == known);
  CHECK(seen_before(asked, parse_fingerprints(bytes)) == std::vector{true, true, true, true, false, false});
  CHECK_ERROR("damaged", parse_fingerprints(bytes.substr(0, bytes.size() - 1)));
}

TEST_CASE("planted copies are found among thousands") {
  constexpr int kPictures = 3000, kCopies = 100;
  Random random(1);
  std::vector<Fingerprint> fingerprints(kPictures + kCopies);
  for (int i = 0; i < kPictures + kCopies; ++i) {
    fingerprints[i].content = i;
    for (int k = 0; k < Fingerprint::kLength; ++k) {  // copies are about 0.87 alike
      fingerprints[i].detail[k] =
          i < kPictures ? random.uniform(-70, 70) : fingerprints[i - kPictures].detail[k] + random.uniform(-40, 40);
    }
  }
  const Copies copies = search_for_copies(fingerprints);
  CHECK(copies.pairs.size() == kCopies);
  for (const Copy& pair : copies.pairs) CHECK(pair.copy == pair.original + kPictures);
}

TEST_CASE("drawings of one shape are not taken for copies") {
  std::vector<Fingerprint> fingerprints;
  for (int seed = 0; seed < 40; ++seed) {
    Image image = noise(seed, 64);
    for (int i = 0; i < 64 * 64; ++i)
      image.pixels[i] = image.pixels[i] / 16 + (std::hypot(i % 64 - 30, i / 64 - 27) < 15 ? 200 : 20);
    fingerprints.push_back(fingerprint(image));
  }
  REQUIRE(similarity(fingerprints[0], fingerprints[1]) > kCopySimilarity);
  fingerprints.push_back(fingerprints[0]);
  const Copies copies = search_for_copies(fingerprints);
  CHECK(copies.pairs.size() == 1);
  CHECK(copies.look_alikes == 40);
}

TEST_CASE("mirrored, turned, shifted, zoomed and cropped copies are found, however few the originals") {
  check_families({mottled(1), mottled(2), mottled(3), mottled(4)});
}

TEST_CASE("moved copies of real X-rays are found") {
  const auto folder = real_data("nih-621");
  if (!folder) return;
  const std::vector<std::string> files = list_images(std::array{*folder});
  std::vector<Image> originals;
  for (size_t i = 0; i < files.size(); i += 40) originals.push_back(resize(read_image(files[i]), 128, 128));
  check_families(originals);
}

TEST_CASE("a large family of near twins is linked to its moved half") {
  std::vector<Fingerprint> fingerprints;
  for (int i = 0; i < 30; ++i) {
    Image image = moved(mottled(1), {.degrees = 15.0 * (i % 2)});
    image.pixels[64 * 128 + 40 + i] ^= 1;
    fingerprints.push_back(fingerprint(image));
  }
  CHECK(search_for_copies(fingerprints).first == std::vector<int>(30, 0));
}

TEST_CASE("a marker that strangers share does not link them") {
  const Image letters = resize(noise(99, 40), 128, 128);
  std::vector<Fingerprint> fingerprints;
  for (int seed = 0; seed < 12; ++seed) {
    Image image = mottled(seed);
    for (int i = 0; i < 128 * 128; ++i) {
      image.pixels[i] /= 2;
      if ((i / 128 < 30 || i / 128 >= 112 || i % 128 < 16) && letters.pixels[i] > 140) image.pixels[i] = 255;
    }
    fingerprints.push_back(fingerprint(image));
  }
  CHECK(search_for_copies(fingerprints).pairs.empty());
}

TEST_CASE("fingerprints of format version 1 still recognise what they did") {
  const Fingerprint known = fingerprint(phantom(1));
  std::string bytes = serialize_fingerprints({&known, 1});
  bytes.resize(bytes.size() - sizeof(Landmarks));
  bytes[bytes.find('\n') - 1] = '1';
  const std::vector asked{fingerprint(resize(phantom(1), 100, 100)), fingerprint(phantom(2))};
  CHECK(seen_before(asked, parse_fingerprints(bytes)) == std::vector{true, false});
}

TEST_CASE("the copies of a long list are kept for the next run") {
  const TemporaryFolder cache;
  const ScopedVariable variable("XDG_CACHE_HOME", cache.path());
  std::vector<Fingerprint> fingerprints{fingerprint(mottled(1)), fingerprint(moved(mottled(1), {.degrees = 10}))};
  while (fingerprints.size() < 300) fingerprints.push_back({.content = fingerprints.size()});
  const Copies searched = find_copies(fingerprints);
  const std::filesystem::path file = *std::filesystem::directory_iterator(cache / "effnet");
  const auto check_same = [&] {
    const Copies copies = find_copies(fingerprints);
    REQUIRE(copies.pairs.size() == 1);
    CHECK(copies.first == searched.first);
    CHECK(copies.pairs[0].similarity == searched.pairs.at(0).similarity);
  };
  const auto long_ago = last_write_time(file) - std::chrono::hours(1);
  last_write_time(file, long_ago);
  check_same();
  CHECK((last_write_time(file) == long_ago));

  write_file(file, read_file(file).substr(0, 100));
  check_same();
  const ScopedVariable no_cache("XDG_CACHE_HOME", file);
  check_same();
}

}  // namespace effnet::testing
