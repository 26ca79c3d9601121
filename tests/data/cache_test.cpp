#include <sys/resource.h>

#include <csignal>
#include <fstream>
#include <future>

#include "effnet/tests/data/pictures.h"

namespace effnet::testing {
namespace {

constexpr Preprocessing kSmallInput{.size = 16};

// A set of grey and colour pictures, and a cache folder of its own.
struct CachedFolder : ImageFolder {
  TemporaryFolder home;
  ScopedVariable variable{"XDG_CACHE_HOME", home.path()};

  CachedFolder() {
    add_many("A", 6);
    add("B/colour.png", noise(1, 20, 3));
  }

  // Checks the cache against the files as they are now.
  ImageCache load(CachePlace place = CachePlace::disk) const {
    Dataset set = read_dataset(path());
    ImageCache cache(set, kSmallInput, {.place = place});
    CHECK(cache.place() == place);
    for (int i = 0; i < set.size(); ++i) CHECK(cache.image(i) == fit_to_input(read_image(set.path(i)), kSmallInput));
    CHECK(set.fingerprints == examined().fingerprints);
    return cache;
  }

  std::filesystem::path log() const {
    for (const auto& entry : std::filesystem::directory_iterator(home / "effnet")) {
      if (entry.path().extension() == ".pixels") return entry;
    }
    return {};
  }
};

}  // namespace

TEST_CASE("all unreadable files are named at once, or skipped") {
  ImageFolder folder;
  folder.add({"A/1.png", "B/2.png"});
  folder.write("A/empty.jpg", "");
  folder.write("B/0-cut.png", encode_png(noise(1)).substr(0, 100));
  std::filesystem::create_symlink("nowhere", folder / "B/dangling.png");
  Dataset set = read_dataset(folder.path());
  for (const char* part : {"3 files", "empty.jpg: the file is empty", "0-cut.png: the file is cut short",
                           "dangling.png", "--skip-unreadable"}) {
    CHECK_ERROR(part, ImageCache(set, kSmallInput));
  }
  int64_t reported = 0;
  const ImageCache cache(set, kSmallInput,
                         {.skip_unreadable = true, .progress = [&](int64_t done, int64_t) { reported = done; }});
  CHECK(reported == 5);
  CHECK(summary(set) == ":A:1.png :B:2.png");
  CHECK(set.unreadable.size() == 3);
  CHECK(cache.image(1) == resize(read_image(folder / "B/2.png"), 16, 16));
  CHECK(ImageCache(set, {.size = 8}).image(1).width == 8);

  const std::vector<InputImage> inputs = read_inputs(Names{folder / "A/empty.jpg", folder / "B/2.png"}, kSmallInput);
  CHECK(contains(inputs[0].error, "empty.jpg"));
  CHECK(inputs[1].image == cache.image(1));
}

TEST_CASE("DICOM's PatientID becomes the patient") {
  if (!reads_dicom()) return skip("built without DICOM");
  const ImageFolder folder;
  folder.write("A/IM1", reference_file("window.dcm"));
  folder.write("B/1.2.840.3", reference_file("rgb.dcm"));
  CHECK(mentions(folder.examined().notes, "one PatientID"));
  folder.write("A/IM2.dcm", reference_file("8-bit.dcm"));
  const Dataset set = folder.examined();
  CHECK(std::array{set.samples[0].patient, set.samples[1].patient, set.samples[2].patient} == std::array{0, 1, 0});
}

TEST_CASE("the disk cache is reused, and notices changed files") {
  CachedFolder folder;
  CHECK(folder.load(CachePlace::memory).channels() == 3);
  const ImageCache first = folder.load();
  const Image before = first.image(0);
  const auto size = file_size(folder.log());
  folder.load();
  CHECK(file_size(folder.log()) == size);

  const auto modified = last_write_time(folder / "A/100.png");
  folder.add("A/100.png", noise(2));
  last_write_time(folder / "A/100.png", modified);
  folder.load();
  CHECK(file_size(folder.log()) > size);
  for (int round = 0; round < 5; ++round) {
    folder.add_many("A", 6);
    folder.load();
    CHECK(file_size(folder.log()) < 3 * size);
  }
  CHECK(first.image(0) == before);  // as in a run that is still training
}

TEST_CASE("the disk cache survives a killed writer, damage, a full disk and a rival") {
  const CachedFolder folder;
  SUBCASE("cut anywhere") {
    folder.load();
    const auto size = file_size(folder.log());
    for (uintmax_t cut = 1; cut < size; cut += 211) {
      resize_file(folder.log(), cut);
      folder.load();
      CHECK(file_size(folder.log()) == size);
    }
  }
  SUBCASE("damaged pixels") {
    folder.load();
    std::fstream(folder.log()).seekp(-8, std::ios::end) << "damaged!";
    CHECK_ERROR("was damaged", folder.load());
    folder.load();
  }
  SUBCASE("no room") {
    rlimit limit{};
    getrlimit(RLIMIT_FSIZE, &limit);
    const rlimit tight{2000, limit.rlim_max};
    const auto handler = std::signal(SIGXFSZ, SIG_IGN);
    setrlimit(RLIMIT_FSIZE, &tight);
    const std::string error = error_of([&] { folder.load(); });
    setrlimit(RLIMIT_FSIZE, &limit);
    std::signal(SIGXFSZ, handler);
    CHECK(contains(error, "XDG_CACHE_HOME"));
    folder.load();
  }
  SUBCASE("two at once") {
    auto rival = std::async(std::launch::async, [&] { folder.load(); });
    folder.load();
    rival.get();
  }
}

}  // namespace effnet::testing
