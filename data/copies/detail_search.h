// Finding the copies that were not moved, by Fingerprint::detail.
#pragma once

#include <span>
#include <vector>

#include "effnet/data/copies/fingerprint.h"
#include "effnet/data/split/groups.h"

namespace effnet {

// Pairs that link all `members` whose similarity() reaches `bar`, the most similar first. They are joined in
// `families`.
std::vector<Copy> similar_pairs(std::span<const Fingerprint* const> fingerprints, const std::vector<int>& members,
                                double bar, Groups& families);

}  // namespace effnet
