// Dividing a set so that a score means something: a model that has seen a copy of a test picture, or another picture
// of the same patient, may only be remembering it. So whole groups are dealt out, each class in its proportion.
#pragma once

#include <string>
#include <vector>

#include "effnet/data/dataset/dataset.h"

namespace effnet {

struct SplitOptions {
  // Of the training data, for a set that has no validation split. 0 for none.
  double validation_fraction = 0.15;
  // Of all data, for a set that has no test split. 0 for none.
  double test_fraction = 0;
  // Without these the split leaks, as those of many papers do.
  bool group_patients = true, group_copies = true;
  uint64_t seed = 0;
};

// Places in Dataset::samples, in rising order. Each sample is in exactly one of the four.
struct Partition {
  std::vector<int> train, validation, test;
  std::vector<int> dropped;        // they would leak into a later split, or repeat a training picture
  std::vector<int> groups;         // of each sample, as the options had them
  std::vector<std::string> notes;  // sentences for the user, with counts but no file names
};

// Each sample's group, counted from 0 in order of appearance.
std::vector<int> group_samples(const Dataset& set, const SplitOptions& options);

// Keeps the splits that the set has and cuts those that it lacks. The test split stays whole; what leaks into it is
// dropped from the others. Every class keeps a training picture, or an Error says why it cannot; so in a tiny set the
// validation split may be empty. The set is decoded.
Partition split_dataset(const Dataset& set, const SplitOptions& options = {});

// Each sample is in the test split of exactly one fold, whatever split the set gives it. Validation data are cut from
// each fold's training data. The first fold's notes speak for all.
std::vector<Partition> split_into_folds(const Dataset& set, int folds, const SplitOptions& options = {});

// A manifest that reads back as this partition, from any folder. Its patient column holds the group numbers.
std::string manifest_of(const Dataset& set, const Partition& partition);

}  // namespace effnet
