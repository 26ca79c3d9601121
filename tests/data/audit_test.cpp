#include "effnet/data/audit.h"

#include <cmath>

#include "effnet/data/phantoms.h"
#include "effnet/data/split.h"
#include "effnet/tests/data/pictures.h"

namespace effnet::testing {
namespace {

Fingerprint fingerprint(const Image& image) { return fingerprint_of(image, thumbnail_of(image)); }

Image phantom(int seed) { return draw_phantom(PhantomKind::clear, 128, Random(seed)).image; }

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
  const Copies copies = find_copies(fingerprints);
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
  const Copies copies = find_copies(fingerprints);
  CHECK(copies.pairs.size() == 1);
  CHECK(copies.look_alikes == 40);
}

TEST_CASE("the audit finds copies, conflicts, shared patients and unreadable files") {
  ImageFolder folder;
  folder.add({"3.png", "4.png", "other/A/own.png"});
  for (const char* name : {"1.png", "2.png"}) folder.add(name, noise(1));
  folder.add("other/A/resized.png", resize(noise(1), 80, 100));
  folder.write(
      "labels.csv",
      "path,label,patient,split\n1.png,A,,train\n2.png,B,,test\n3.png,A,p,train\n4.png,A,p,test\n5.png,B,,test\n");
  const Dataset first = folder.examined("labels.csv"), second = folder.examined("other");
  const Audit audit = audit_datasets(std::array{&first, &second});
  REQUIRE(audit.copies.size() == 2);
  CHECK((audit.copies[0].exact && audit.copies[0].conflict && audit.copies[0].across_splits));
  CHECK((audit.copies[1].across_sets && !audit.copies[1].exact));
  CHECK(second.samples[audit.copies[1].copy.sample].name == "A/resized.png");
  CHECK(audit.sets[0].patients_in_splits.at(0).samples == std::vector{2, 3});
  CHECK(first.unreadable.at(0).path == (folder / "5.png").string());
  CHECK(mentions(audit.findings, "Set 1: 1 test image with a copy in the training split"));
  CHECK(mentions(audit.findings, "Sets 1 and 2 share 1 image: 2 files of set 1 and 1 of set 2"));
}

TEST_CASE("phantoms differ in their lesions alone, until a marker gives the class away") {
  const ImageFolder folder;
  const std::vector<PhantomFile> files =
      write_phantoms(folder.path(), {.train_per_class = 25, .test_per_class = 5, .size = 64});
  const Dataset set = folder.examined();
  CHECK(set.class_counts(set.indices(Split::test)) == std::vector{5, 5, 5});
  CHECK(set.copies.pairs.empty());
  const BorderTest fair = audit_dataset(set).sets[0].border.value_or(BorderTest{.suspicious = true});
  CHECK_FALSE(fair.suspicious);

  for (const PhantomFile& file : files) {
    Image image = read_image(file.path);
    REQUIRE(file.lesion.has_value() == (file.label != "clear"));
    const Lesion lesion = file.lesion.value_or(Lesion());
    if (file.label == "nodule") CHECK(image.row(64 * lesion.y)[static_cast<int>(64 * lesion.x)] > 140);
    std::fill_n(image.row(1) + 8 * file.label.size(), 6, 255);
    folder.add(file.path, image);
  }
  const BorderTest marked = audit_dataset(folder.examined()).sets[0].border.value_or(BorderTest());
  CHECK(marked.balanced_accuracy > 0.95);
  CHECK(marked.suspicious);
}

TEST_CASE("the audit of the real sets finds their copies, and no others") {
  const auto small_path = real_data("covid-317"), large_path = real_data("covid-1124");
  if (!small_path || !large_path) return;
  Dataset small = read_dataset(*small_path), large = read_dataset(*large_path);
  examine(small);
  examine(large);
  const Audit audit = audit_datasets(std::array<const Dataset*, 2>{&small, &large});
  CHECK(mentions(audit.findings, "Set 1: 10 pairs of exact copies"));
  CHECK(std::count_if(audit.copies.begin(), audit.copies.end(), [](const auto& pair) { return pair.across_sets; }) >
        20);
  // Only the COVID images went through other hands. A near copy among the other 1,180 would be a false match.
  for (const AuditedCopy& pair : audit.copies) {
    if (pair.exact) continue;
    for (const SampleRef one : {pair.original, pair.copy})
      CHECK(contains((one.set == 0 ? small : large).samples[one.sample].name, "Covid"));
  }
  CHECK(audit.sets[1].patients == 682);
  CHECK(audit.sets[1].patients_in_classes.size() == 21);
  CHECK(audit.sets[0].border.value_or(BorderTest()).suspicious);
  const Partition partition = split_dataset(small);
  CHECK(partition.test.size() == 66);
  CHECK(partition.dropped.size() >= 6);
}

}  // namespace effnet::testing
