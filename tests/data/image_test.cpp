#include <hwy/targets.h>
#include <zlib.h>

#include <map>

#include "effnet/data/dataset/csv.h"
#include "effnet/data/image/formats/formats.h"
#include "effnet/tests/data/pictures.h"

namespace effnet::testing {
namespace {

struct DecodedReference {
  std::string name;
  int tolerance;
  Image image;
};

std::vector<DecodedReference> decoded_references(bool dicom) {
  std::vector<DecodedReference> references;
  for (const CsvRow& row : parse_csv(reference_file("decoded.csv"))) {
    const Names& cells = row.cells;
    Image image{std::stoi(cells[2]), std::stoi(cells[3]), std::stoi(cells[4])};
    for (size_t i = 0; i < cells[5].size(); i += 2)
      image.pixels.push_back(std::stoi(cells[5].substr(i, 2), nullptr, 16));
    if (cells[0].ends_with(".dcm") == dicom) references.push_back({cells[0], std::stoi(cells[1]), image});
  }
  REQUIRE(references.size() > 10);
  return references;
}

// A file may lose bytes that hold no pixels, but must never come out as another picture.
void check_cut_short(const DecodedReference& reference, size_t step) {
  INFO(reference.name);
  const std::string bytes = reference_file(reference.name);
  const Image whole = decode_image(bytes).image;
  int refused = 0;
  for (int64_t size = std::ssize(bytes) - 1; size >= 0; size -= step) {
    Image image = whole;
    refused += error_of([&] { image = decode_image(bytes.substr(0, size)).image; }).empty() ? 0 : 1;
    CHECK_MESSAGE(image == whole, "cut to ", size, " of ", bytes.size());
  }
  CHECK(refused > 0);
}

std::string patched(std::string bytes, size_t at, std::string_view patch) {
  return bytes.replace(at, patch.size(), patch);
}

void check_grey_detection() {
  const Image grey = pattern(5, 150, 1);
  CHECK(decode_image(encode_png(to_rgb(grey))).image == grey);
  for (const int place : {0, 3 * 70 + 1, 3 * 150 * 2 + 2, 3 * 150 * 5 - 1}) {
    Image tinted = to_rgb(grey);
    ++tinted.pixels[place];
    CHECK(decode_image(encode_png(tinted)).image == tinted);
  }
}

void check_resizes() {
  const std::map<std::string, Interpolation> filters{{"nearest", Interpolation::nearest},
                                                     {"bilinear", Interpolation::bilinear},
                                                     {"bicubic", Interpolation::bicubic},
                                                     {"lanczos", Interpolation::lanczos}};
  const std::vector<CsvRow> rows = parse_csv(reference_file("resized.csv"));
  REQUIRE(rows.size() == 56);
  for (const CsvRow& row : rows) {
    CAPTURE(row.number);
    const Names& cells = row.cells;
    const double crop = std::stod(cells[5]);
    const Image image = fit_to_input(pattern(std::stoi(cells[1]), std::stoi(cells[2]), std::stoi(cells[3])),
                                     {.size = std::stoi(cells[4]),
                                      .fit = crop > 0 ? Fit::crop : Fit::squash,
                                      .crop_fraction = crop,
                                      .interpolation = filters.at(cells[0])});
    CHECK(crc32(0, image.pixels.data(), image.pixels.size()) == std::stoul(cells[6]));
  }
}

void on_each_instruction_set(void (*check)()) {
  for (const int64_t target : hwy::SupportedAndGeneratedTargets()) {
    INFO(std::string(hwy::TargetName(target)));
    hwy::SetSupportedTargetsForTest(target);
    check();
  }
  hwy::SetSupportedTargetsForTest(0);
}

}  // namespace

TEST_CASE("every form of image gives the pixels that Pillow decodes") {
  for (const DecodedReference& reference : decoded_references(false)) {
    INFO(reference.name);
    CHECK(largest_difference(decode_image(reference_file(reference.name)).image, reference.image) <=
          reference.tolerance);
  }
}

TEST_CASE("DICOM looks as it does through pydicom") {
  if (!reads_dicom()) {
    CHECK_ERROR("EFFNET_DICOM", decode_image(reference_file("window.dcm")));
    return skip("built without DICOM");
  }
  for (const DecodedReference& reference : decoded_references(true)) {
    INFO(reference.name);
    CHECK(largest_difference(decode_image(reference_file(reference.name)).image, reference.image) <=
          reference.tolerance);
  }
  const std::string file = reference_file("implicit.dcm");
  const std::string bare = file.substr(file.find(std::string_view("\x08\0\x16\0", 4)));
  CHECK(decode_image(bare).image == decode_image(file).image);
}

TEST_CASE("bytes after a DICOM's pixels change nothing") {
  if (!reads_dicom()) return skip("built without DICOM");
  for (const char* name : {"window.dcm", "implicit.dcm", "deflated.dcm", "rle.dcm", "jpeg2000.dcm"}) {
    const std::string file = reference_file(name);
    for (const std::string& tail :
         {std::string("\n"), std::string(6, '\0'), std::string(512, '\0'), std::string("--boundary--\r\n")})
      CHECK_MESSAGE(decode_image(file + tail).image == decode_image(file).image, name);
  }
}

TEST_CASE("a DICOM report among the images is ignored") {
  ImageFolder folder;
  folder.add({"A/1.png", "B/2.png"});
  for (const char* name : {"A/SR0001", "reports/1.dcm"}) folder.write(name, reference_file("report.dcm"));
  const Dataset set = read_dataset(folder.path());
  CHECK(summary(set) == ":A:1.png :B:2.png");
  CHECK(mentions(set.notes, "Ignored 2 DICOM files without an image"));
  CHECK_FALSE(is_dicom_document(fixture("data/references/window.dcm")));
}

TEST_CASE("a few bright pixels do not set a deep picture's scale") {
  constexpr int kMarked = 200;
  const Image twin = resize(noise(1, 16), 100, 100);
  const auto marked = [&](int level, int fall) {
    std::vector<uint16_t> samples(twin.pixels.size());
    for (int i = 0; i < 100 * 100; ++i) samples[i] = i < kMarked ? level - fall * i : twin.pixels[i] * 4095 / 255;
    return samples;
  };
  const auto error = [&](std::vector<uint8_t> bytes) {
    std::copy_n(twin.pixels.begin(), kMarked, bytes.begin());
    return largest_difference({100, 100, 1, bytes}, twin);
  };
  const auto stretched = [](const std::vector<uint16_t>& samples) {
    return formats::stretch_to_bytes(std::vector<float>(samples.begin(), samples.end()));
  };
  for (const int level : {4095, 5500, 16383, 65535}) {
    CHECK(error(formats::scale_to_bytes(marked(level, 0))) == 0);
    CHECK(error(stretched(marked(level, 0))) == 0);
  }
  // With soft edges, the marker's faintest pixels cannot be told from the picture's brightest.
  CHECK(error(formats::scale_to_bytes(marked(65535, 320))) == 0);
  CHECK(error(stretched(marked(65535, 320))) < 255 / 10);
}

TEST_CASE("an image that is cut short is refused") {
  for (const DecodedReference& reference : decoded_references(false)) check_cut_short(reference, 3);
  const std::string jpeg = encode_jpeg(noise(1, 64));
  CHECK_ERROR("cut short", decode_image(jpeg.substr(0, jpeg.size() / 2)));
  CHECK_ERROR("damaged", decode_image(jpeg.substr(0, jpeg.size() / 2) + "\xff\xd9"));
}

TEST_CASE("a DICOM that is cut short is refused, even where GDCM aborts") {
  if (!reads_dicom()) return skip("built without DICOM");
  for (const DecodedReference& reference : decoded_references(true)) check_cut_short(reference, 97);
}

TEST_CASE("damaged images give an error or a picture, and no crash") {
  Random random(1);
  for (const DecodedReference& reference : decoded_references(false)) {
    for (int round = 0; round < 10; ++round) {
      std::string bytes = reference_file(reference.name);
      bytes[random.below(bytes.size())] ^= 1 << random.below(8);
      Image image;
      error_of([&] { image = decode_image(bytes).image; });
      CHECK(std::ssize(image.pixels) == int64_t{image.height} * image.width * image.channels);
    }
  }
}

TEST_CASE("a header that claims billions of pixels is refused") {
  using namespace std::string_view_literals;
  constexpr const char* kLimit = "the limit is 150 million pixels";
  std::string png = patched(reference_file("grey.png"), 16, "\0\0\xea\x60\0\0\xea\x60"sv);
  const uint32_t crc = crc32(0, reinterpret_cast<const Bytef*>(&png[12]), 17);
  for (int i = 0; i < 4; ++i) png[29 + i] = crc >> (24 - 8 * i);
  CHECK_ERROR(kLimit, decode_image(png));
  const std::string jpeg = reference_file("grey.jpg"), tiff = reference_file("lzw.tif");
  CHECK_ERROR(kLimit, decode_image(patched(jpeg, jpeg.find("\xff\xc0") + 5, "\xea\x60\xea\x60")));
  CHECK_ERROR(kLimit, decode_image(patched(jpeg, jpeg.find("\xff\xc0") + 5, "\xff\xff\xff\xff")));
  const size_t width_tag = tiff.find("\0\1\3\0\1\0\0\0"sv);
  CHECK_ERROR(kLimit, decode_image(patched(patched(tiff, width_tag + 8, "\x60\xea"), width_tag + 20, "\x60\xea")));
  CHECK_ERROR(kLimit, decode_image(patched(reference_file("rgb.bmp"), 18, "\x60\xea\0\0\x60\xea\0\0"sv)));
  CHECK_ERROR(kLimit, decode_image(patched(reference_file("palette.gif"), 6, "\x60\xea\x60\xea")));
  CHECK_ERROR(kLimit, decode_image("P5 60000 60000 255 "));
}

TEST_CASE("a DICOM file that claims more pixels than it holds is refused") {
  using namespace std::literals;
  if (!reads_dicom()) return skip("built without DICOM");
  const std::string dicom = reference_file("window.dcm");
  const size_t rows_tag = dicom.find("\x28\0\x10\0US"sv);
  CHECK_ERROR("the limit is 150 million pixels",
              decode_image(patched(patched(dicom, rows_tag + 8, "\x60\xea"), rows_tag + 18, "\x60\xea")));
  CHECK_ERROR("DICOM", decode_image(patched(dicom, rows_tag + 8, "\x07")));  // a row more than it holds
}

TEST_CASE("files are read by content, and errors name them") {
  const TemporaryFolder folder;
  const Image image = noise(1, 9, 3);
  CHECK(read_image(folder.write("really-png.JPEG", encode_png(image))) == image);
  CHECK_ERROR("empty.png: the file is empty", read_image(folder.write("empty.png", "")));
  CHECK_ERROR("page.jpg: it is not a JPEG", read_image(folder.write("page.jpg", "<html>")));
  CHECK_ERROR("absent.png: No such file", read_image(folder / "absent.png"));
  CHECK(looks_like_image(folder / "page.jpg"));
  CHECK(looks_like_image(folder.write("IM0001", reference_file("window.dcm"))));
  CHECK_FALSE(looks_like_image(folder.write("README", "BMI and age of each patient")));
}

TEST_CASE("a colour image is grey only if every pixel is") { on_each_instruction_set(check_grey_detection); }

TEST_CASE("resizing gives Pillow's bits, and cropping timm's") { on_each_instruction_set(check_resizes); }

}  // namespace effnet::testing
