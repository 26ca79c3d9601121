// The ranks of a job decode a set between them.
#pragma once

#include <memory>

#include "effnet/data/cache/shared_decoding.h"
#include "effnet/optim/ranks.h"

namespace effnet {

// Null for a single rank.
std::shared_ptr<const SharedDecoding> decoding_between(const Ranks& ranks);

}  // namespace effnet
