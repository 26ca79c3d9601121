#include "effnet/data/split/split.h"

#include <set>

#include "effnet/tests/data/pictures.h"

namespace effnet::testing {
namespace {

// A decoded set without files, in which no two pictures are alike.
Dataset made_up_set(const std::vector<int>& class_sizes) {
  Dataset set;
  for (int label = 0; label < std::ssize(class_sizes); ++label) {
    set.classes.push_back("class" + std::to_string(label));
    for (int i = 0; i < class_sizes[label]; ++i) {
      set.copies.first.push_back(set.size());
      set.fingerprints.push_back({.content = set.samples.size()});
      set.samples.push_back({.label = label});
    }
  }
  return set;
}

void check_sound(const Dataset& set, const Partition& partition) {
  std::vector<int> all = partition.dropped;
  std::set<int> patients, pictures;
  for (const std::vector<int>& part : {partition.train, partition.validation, partition.test}) {
    for (const int i : part)
      CHECK_FALSE((patients.contains(set.samples[i].patient) || pictures.contains(set.copies.first[i])));
    for (const int i : part) {
      if (set.samples[i].patient >= 0) patients.insert(set.samples[i].patient);
      pictures.insert(set.copies.first[i]);
      all.push_back(i);
    }
  }
  std::sort(all.begin(), all.end());
  CHECK(all == set.all_indices());
  for (const int count : set.class_counts(partition.train)) CHECK(count > 0);
}

Names names_of(const Dataset& set, const std::vector<int>& indices) {
  Names names;
  for (const int i : indices)
    names.push_back(set.classes[set.samples[i].label] + ":" + set.path(i).filename().string());
  return names;
}

}  // namespace

TEST_CASE("a split keeps each class's proportion, and follows the seed") {
  const Dataset set = made_up_set({200, 50, 25});
  SplitOptions options{.validation_fraction = 0.1, .test_fraction = 0.2};
  const Partition partition = split_dataset(set, options);
  CHECK(set.class_counts(partition.test) == std::vector{40, 10, 5});
  CHECK(set.class_counts(partition.validation) == std::vector{16, 4, 2});
  CHECK(split_dataset(set, options).test == partition.test);
  options.seed = 1;
  CHECK(split_dataset(set, options).test != partition.test);
  for (const Partition& fold : split_into_folds(set, 5)) CHECK(set.class_counts(fold.test) == std::vector{40, 10, 5});
  CHECK_ERROR("test fraction", split_dataset(set, {.test_fraction = 1}));
}

TEST_CASE("a tiny class trains, or says why it cannot") {
  const Dataset set = made_up_set({10, 2, 1});
  const Partition partition = split_dataset(set, {.test_fraction = 0.2});
  CHECK(set.class_counts(partition.train) == std::vector{7, 1, 1});
  CHECK(mentions(partition.notes, "The test split lacks class2"));
  CHECK_ERROR("cannot train on class2", split_into_folds(set, 3));
  CHECK_ERROR("too few for 20 folds", split_into_folds(set, 20));
  CHECK(split_dataset(made_up_set({1, 1})).validation.empty());
}

TEST_CASE("no patient or picture stands on both sides of any split") {
  for (int seed = 0; seed < 20; ++seed) {
    Random random(seed);
    Dataset set = made_up_set({120, 60, 30});
    for (int i = 0; i < set.size(); ++i) {
      if (random.chance(0.6)) set.samples[i].patient = random.below(90);
      if (i > 0 && random.chance(0.05)) set.copies.first[i] = set.copies.first[random.below(i)];
    }
    const Partition cut = split_dataset(set, {.test_fraction = 0.2, .seed = random.bits()});
    check_sound(set, cut);
    CHECK(std::abs(std::ssize(cut.test) - 42) <= 3);

    std::multiset<int> tested;
    for (const Partition& fold : split_into_folds(set, 5, {.seed = random.bits()})) {
      check_sound(set, fold);
      CHECK(std::abs(std::ssize(fold.test) - 42) <= 3);
      tested.insert(fold.test.begin(), fold.test.end());
    }
    CHECK(std::vector(tested.begin(), tested.end()) == set.all_indices());

    for (Sample& sample : set.samples)
      sample.split = random.chance(0.8) ? Split::train : (random.chance(0.5) ? Split::validation : Split::test);
    const Partition given = split_dataset(set);
    check_sound(set, given);
    CHECK(given.test == set.indices(Split::test));
  }
}

TEST_CASE("copies of test images are dropped from training, and repeats are used once") {
  ImageFolder folder;
  folder.add({"train/A/own.png", "train/B/own.png"});
  folder.add("test/A/1.png", noise(1));
  folder.add("train/A/renamed.png", noise(1));
  folder.write("train/A/reencoded.jpg", encode_jpeg(resize(noise(1), 90, 120), 70));
  for (const char* name : {"train/A/twice-1.png", "train/A/twice-2.png", "train/B/conflict.png"})
    folder.add(name, noise(2));
  const Dataset set = folder.examined();
  const Partition partition = split_dataset(set, {.validation_fraction = 0});
  CHECK(names_of(set, partition.dropped) == Names{"A:reencoded.jpg", "A:renamed.png", "A:twice-2.png"});
  CHECK(mentions(partition.notes, "Dropped 2 training images with a copy in the test split"));
  CHECK(mentions(partition.notes, "Label conflict: found 1 image"));
  CHECK(split_dataset(set, {.group_copies = false}).dropped.empty());

  folder.add("test/C/1.png", noise(3));
  CHECK_ERROR("cannot train on C", split_dataset(folder.examined()));
}

TEST_CASE("a split reads back from its manifest, which names no patient") {
  ImageFolder folder;
  std::string rows = "path,label,patient\n";
  for (int i = 0; i < 30; ++i) {
    const std::string name = "é, <b>" + std::to_string(i) + ".png";
    folder.add({"set/" + name});
    rows += "\"" + name + "\"," + (i % 2 == 0 ? "=A" : "\"B \"\"b\"\"\"") + ",secret" + std::to_string(i / 3) + "\n";
  }
  folder.write("set/labels.csv", rows);
  Dataset set = read_dataset(std::filesystem::relative(folder / "set/labels.csv"));
  examine(set);
  const Partition partition = split_dataset(set, {.test_fraction = 0.2});
  const std::string manifest = manifest_of(set, partition);
  CHECK_FALSE(contains(manifest, "secret"));

  folder.write("elsewhere/deeper/split.csv", manifest);
  const Dataset again = folder.examined("elsewhere/deeper/split.csv");
  const Partition same = split_dataset(again, {.seed = 9});
  CHECK(again.classes == Names{"=A", "B \"b\""});
  CHECK(names_of(again, same.train) == names_of(set, partition.train));
  CHECK(names_of(again, same.validation) == names_of(set, partition.validation));
  CHECK(names_of(again, same.test) == names_of(set, partition.test));
}

}  // namespace effnet::testing
