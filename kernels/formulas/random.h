// Counter-based random numbers: the i-th number of a stream is a hash of the stream's key and of i. Any thread of any
// device can compute any of them, in any order, and there is no state to save but the counter.
#pragma once

#include "effnet/kernels/view.h"

namespace effnet::kernels {

// The index-th output of SplitMix64 seeded with `key`. Also serves as the key of a stream of its own.
EFFNET_HOST_DEVICE uint64_t random_bits(uint64_t key, uint64_t index) {
  uint64_t x = key + (index + 1) * 0x9e3779b97f4a7c15;
  x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9;
  x = (x ^ (x >> 27)) * 0x94d049bb133111eb;
  return x ^ (x >> 31);
}

// In [0, 1).
EFFNET_HOST_DEVICE float random_uniform(uint64_t key, uint64_t index) {
  return static_cast<float>(random_bits(key, index) >> 40) * 0x1p-24F;
}

// Lives on the device, so that a captured graph draws new numbers at each replay.
struct RandomState {
  uint64_t key = 0, offset = 0;
};

// The index-th request for random numbers since the state was written.
struct Draw {
  const RandomState* state;
  uint64_t index;
};

EFFNET_HOST_DEVICE uint64_t key_of(Draw draw) { return random_bits(draw.state->key, draw.state->offset + draw.index); }

// 0 with probability `rate`, and otherwise what keeps the mean at 1.
EFFNET_HOST_DEVICE float dropout_factor(uint64_t key, uint64_t index, float rate) {
  return random_uniform(key, index) < rate ? 0 : 1 / (1 - rate);
}

}  // namespace effnet::kernels
