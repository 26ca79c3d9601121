// Dealing out samples so that groups stay whole and each class keeps its proportion. Doing both exactly is a
// bin-packing problem; these are greedy.
#pragma once

#include <span>
#include <vector>

#include "effnet/data/dataset/dataset.h"
#include "effnet/tensor/random.h"

namespace effnet {

// Removes about `fraction` of each class from `pool` and returns it. Every class keeps a sample in the pool, and gives
// one if it can. `groups` has an entry for each sample of the set.
std::vector<int> hold_out(const Dataset& set, std::span<const int> groups, std::vector<int>& pool, double fraction,
                          Random random);

// Divides `pool` into `count` parts. Some are empty only if it has fewer groups than that.
std::vector<std::vector<int>> deal_folds(const Dataset& set, std::span<const int> groups, std::span<const int> pool,
                                         int count, Random random);

}  // namespace effnet
