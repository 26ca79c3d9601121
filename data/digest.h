// Noticing that a data set is no longer the one that a run began with.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "effnet/data/dataset.h"

namespace effnet {

// Bytes to keep with a run: each sample's name, class, split, patient number and content hash. The set is decoded.
// Moving the set as a whole changes nothing.
std::string dataset_digest(const Dataset& set);

// How the set differs from the one that gave `digest`, as in "train/Covid/7.png was added (and 2 more changes)".
std::optional<std::string> dataset_change(std::string_view digest, const Dataset& set);

}  // namespace effnet
