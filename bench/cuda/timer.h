// Times kernels on a card as they run in a training step: launched from a graph, with their data not in the cache.
#pragma once

#include <cstddef>
#include <functional>

#include "effnet/tensor/device.h"

namespace effnet::bench {

// How many sets of buffers, of so many bytes each, make four times the current card's L2 cache. At least 2.
int sets_past_l2(size_t bytes_a_set);

// `work(set)` launches the kernels on one set of buffers, in the back end's stream. All sets are run once, and then
// recorded as one graph. Its replays are timed between events, and this is their median, divided by `sets`.
double median_microseconds(Device card, int sets, const std::function<void(int set)>& work);

}  // namespace effnet::bench
