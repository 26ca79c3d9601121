#include "effnet/data/split/split.h"

#include <fmt/core.h>

#include <algorithm>
#include <set>
#include <unordered_map>

#include "effnet/data/dataset/csv.h"
#include "effnet/data/dataset/text.h"
#include "effnet/data/split/dealing.h"
#include "effnet/data/split/groups.h"
#include "effnet/kernels/platform/error.h"

namespace effnet {
namespace {

enum SplitStream { kTestStream, kValidationStream, kFoldStream };

void check_split_options(const SplitOptions& options) {
  for (const auto& [name, value] :
       {std::pair{"validation", options.validation_fraction}, {"test", options.test_fraction}}) {
    if (value >= 0 && value < 1) continue;
    throw UsageError(fmt::format("the {} fraction must be at least 0 and below 1, and is {}", name, value));
  }
}

std::vector<std::string> absent_classes(const Dataset& set, const std::vector<int>& indices) {
  const std::vector<int> counts = set.class_counts(indices);
  std::vector<std::string> absent;
  for (size_t label = 0; label < counts.size(); ++label) {
    if (counts[label] == 0) absent.push_back(set.classes[label]);
  }
  return absent;
}

// The steps that make a partition, each of which notes what it did.
class Splitter {
 public:
  Splitter(const Dataset& set, const SplitOptions& options, Partition start)
      : set_(set), options_(options), partition_(std::move(start)) {}

  Partition finish() {
    std::sort(partition_.dropped.begin(), partition_.dropped.end());
    return std::move(partition_);
  }

  void note(std::string sentence) { partition_.notes.push_back(std::move(sentence)); }

  void describe_groups() {
    std::set<int> patients, conflicts;
    for (int i = 0; i < set_.size(); ++i) {
      if (set_.samples[i].patient >= 0) patients.insert(set_.samples[i].patient);
      if (set_.samples[i].label != set_.samples[set_.copies.first[i]].label) conflicts.insert(set_.copies.first[i]);
    }
    if (!patients.empty()) {
      const std::string count = text::counted(patients.size(), "patient");
      note(options_.group_patients ? "Kept the images of each of " + count + " in one split"
                                   : "Did not group the images of " + count + ", so they may leak across splits");
    }
    if (!options_.group_copies && !set_.copies.pairs.empty())
      note("Did not group copies, so they may leak across splits");
    if (options_.group_copies && set_.copies.look_alikes > 0) {
      note(fmt::format("Did not group {} that look alike: they are too many to be copies of one picture",
                       text::counted(set_.copies.look_alikes, "image")));
    }
    if (!conflicts.empty()) {
      note(fmt::format(
          "Label conflict: found {} under more than one label, and kept each label; effnet audit names the files",
          text::counted(conflicts.size(), "image")));
    }
  }

  void drop_leaks() {
    drop_leaks(&Partition::validation, "validation", &Partition::test, "test");
    drop_leaks(&Partition::train, "training", &Partition::test, "test");
    drop_leaks(&Partition::train, "training", &Partition::validation, "validation");
  }

  void drop_repeats() {
    if (!options_.group_copies) return;
    std::set<std::pair<uint64_t, int>> used;
    const int count = drop(partition_.train, [&](int i) {
      return !used.emplace(set_.fingerprints[i].content, set_.samples[i].label).second;
    });
    if (count > 0)
      note(fmt::format("Dropped {} for repeating another pixel for pixel", text::counted(count, "training image")));
  }

  void cut(std::vector<int> Partition::*part, std::string_view name, double fraction, Random random) {
    if (fraction == 0) return;
    const std::vector<int>& held = partition_.*part =
                                       hold_out(set_, partition_.groups, partition_.train, fraction, random);
    if (const auto absent = absent_classes(set_, held); !absent.empty()) {
      note(fmt::format("The {} split lacks {}: too few images or patients to spare one", name, text::listed(absent)));
    }
  }

  void require_all_classes(std::string_view reason) const {
    const std::vector<std::string> absent = absent_classes(set_, partition_.train);
    if (absent.empty()) return;
    throw Error(fmt::format("cannot train on {} of {}: {}. Add images, or leave the class out with --classes",
                            text::listed(absent), set_.source.string(), reason));
  }

 private:
  template <class Predicate>
  int drop(std::vector<int>& part, const Predicate& is_dropped) {
    std::vector<int> kept;
    for (const int i : part) (is_dropped(i) ? partition_.dropped : kept).push_back(i);
    part.swap(kept);
    return kept.size() - part.size();
  }

  void drop_leaks(std::vector<int> Partition::*from, const std::string& name, std::vector<int> Partition::*into,
                  std::string_view other) {
    std::vector<bool> has_picture(set_.size()), has_group(set_.size());
    for (const int i : partition_.*into) has_picture[set_.copies.first[i]] = has_group[partition_.groups[i]] = true;
    const int copies =
        drop(partition_.*from, [&](int i) { return options_.group_copies && has_picture[set_.copies.first[i]]; });
    const int patients = drop(partition_.*from, [&](int i) { return has_group[partition_.groups[i]]; });
    if (copies > 0)
      note(fmt::format("Dropped {} with a copy in the {} split", text::counted(copies, name + " image"), other));
    if (patients > 0)
      note(fmt::format("Dropped {} with a patient in the {} split", text::counted(patients, name + " image"), other));
  }

  const Dataset& set_;
  SplitOptions options_;
  Partition partition_;
};

}  // namespace

std::vector<int> group_samples(const Dataset& set, const SplitOptions& options) {
  set.require_decoded();
  Groups groups(set.size());
  std::unordered_map<int, int> first_of_patient;
  for (int i = 0; i < set.size(); ++i) {
    const int patient = set.samples[i].patient;
    if (options.group_patients && patient >= 0) groups.join(i, first_of_patient.emplace(patient, i).first->second);
    if (options.group_copies) groups.join(i, set.copies.first[i]);
  }
  return groups.numbers();
}

Partition split_dataset(const Dataset& set, const SplitOptions& options) {
  check_split_options(options);
  Partition given{.train = set.all_indices(),
                  .validation = set.indices(Split::validation),
                  .test = set.indices(Split::test),
                  .groups = group_samples(set, options)};
  std::erase_if(given.train, [&](int i) {
    return set.samples[i].split == Split::validation || set.samples[i].split == Split::test;
  });
  const double training_share = static_cast<double>(given.train.size()) / set.size();
  const Random random(options.seed);

  Splitter splitter(set, options, std::move(given));
  splitter.require_all_classes("the training split has no readable image of it");
  splitter.describe_groups();
  splitter.drop_leaks();
  splitter.require_all_classes("each of its training images has a copy or a patient in another split");
  if (!set.has(Split::test)) {
    splitter.cut(&Partition::test, "test", options.test_fraction / training_share, random.fork(kTestStream));
  } else if (options.test_fraction > 0) {
    splitter.note("Used the set's own test split, and cut none");
  }
  splitter.drop_repeats();
  if (!set.has(Split::validation)) {
    splitter.cut(&Partition::validation, "validation", options.validation_fraction, random.fork(kValidationStream));
  }
  return splitter.finish();
}

std::vector<Partition> split_into_folds(const Dataset& set, int folds, const SplitOptions& options) {
  check_split_options(options);
  if (folds < 2) throw UsageError(fmt::format("cross-validation needs at least 2 folds, not {}", folds));
  const std::vector<int> groups = group_samples(set, options);
  if (const int count = *std::max_element(groups.begin(), groups.end()) + 1; count < folds) {
    throw Error(fmt::format("{} has only {} distinct images or patients, too few for {} folds", set.source.string(),
                            count, folds));
  }
  const Random random(options.seed);
  std::vector<Partition> partitions;
  for (const std::vector<int>& test : deal_folds(set, groups, set.all_indices(), folds, random.fork(kFoldStream))) {
    Partition start{.train = set.all_indices(), .test = test, .groups = groups};
    std::erase_if(start.train, [&](int i) { return std::binary_search(test.begin(), test.end(), i); });
    Splitter splitter(set, options, std::move(start));
    splitter.require_all_classes("all its images fall into one fold, as they do if it has one image or one patient");
    if (!set.has(Split::unassigned)) splitter.note("Pooled the set's own splits, and dealt the folds from all images");
    splitter.describe_groups();
    splitter.drop_repeats();
    splitter.cut(&Partition::validation, "validation", options.validation_fraction,
                 random.fork(kValidationStream).fork(partitions.size()));
    partitions.push_back(splitter.finish());
  }
  return partitions;
}

std::string manifest_of(const Dataset& set, const Partition& partition) {
  std::vector<Split> splits(set.size(), Split::unassigned);
  for (const int i : partition.train) splits[i] = Split::train;
  for (const int i : partition.validation) splits[i] = Split::validation;
  for (const int i : partition.test) splits[i] = Split::test;
  const std::filesystem::path root = std::filesystem::weakly_canonical(std::filesystem::absolute(set.root / "."));
  CsvWriter csv;
  csv.text("path").text("label").text("patient").text("split").end_row();
  for (int i = 0; i < set.size(); ++i) {
    if (splits[i] == Split::unassigned) continue;
    csv.text((root / set.samples[i].name).string()).text(set.classes[set.samples[i].label]);
    csv.integer(partition.groups[i]).text(to_string(splits[i])).end_row();
  }
  return csv.str();
}

}  // namespace effnet
