// Noticing that a data set is no longer the one that a run began with.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "effnet/data/dataset/dataset.h"

namespace effnet {

// Bytes to keep with a run: each sample's name, class, split, patient number and content hash. The set is decoded.
// Moving the set as a whole changes nothing.
std::string dataset_digest(const Dataset& set);

// read_dataset() for a run that resumes, with any digest that it has written. Later versions of effnet find more
// patients and copies and leave out more files, so a run of format version 1 gets the very files, classes and groups of
// its digest: its splits and folds, also those still to come, are the ones that it began with.
Dataset read_dataset_again(std::string_view digest, const std::filesystem::path& source,
                           const DatasetOptions& options = {});

// How the set differs from the one that gave `digest`, as in "train/Covid/7.png was added (and 2 more changes)".
std::optional<std::string> dataset_change(std::string_view digest, const Dataset& set);

}  // namespace effnet
