// The ranks of a job decode a set between them. Each epoch shuffles the whole set, so in the end every rank needs every
// picture; but a resized picture is far cheaper to send than its file is to decode.
#pragma once

#include <optional>

#include "effnet/data/cache/pixel_store.h"

namespace effnet {

struct DecodedSample {
  ImageFacts facts;
  Image image;                       // as fit_to_input() gives it
  std::optional<std::string> fault;  // or why its file cannot be read
};

// Calls `decode` for this rank's share of the samples, and returns what the ranks got for all of them. The pictures
// have `size` pixels a side.
std::vector<DecodedSample> decode_between(const Ranks& ranks, int count, int size,
                                          const std::function<DecodedSample(int sample)>& decode,
                                          const Progress& progress);

// Throws on all ranks unless all have listed the same files with the same labels.
void require_same_samples(const Ranks& ranks, const Dataset& set);

}  // namespace effnet
