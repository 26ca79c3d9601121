// How several processes decode a set between them. Each epoch shuffles the whole set, so in the end each needs every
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

// All the processes make the same calls.
class SharedDecoding {
 public:
  virtual ~SharedDecoding() = default;

  // Throws unless all have listed the same files with the same labels.
  virtual void require_same_samples(const Dataset& set) const = 0;
  // Whether the processes of any machine would together take more than its `room`.
  virtual bool exceeds(size_t bytes_each, size_t room) const = 0;
  // Calls `decode` for this one's share of the samples, and returns what all have got, at `size` pixels a side.
  virtual std::vector<DecodedSample> decode_all(int count, int size,
                                                const std::function<DecodedSample(int sample)>& decode,
                                                const Progress& progress) const = 0;
};

}  // namespace effnet
