#include "effnet/bench/cuda/timer.h"

#include <algorithm>
#include <memory>
#include <vector>

#include "effnet/kernels/cuda/backend.h"
#include "effnet/kernels/cuda/gpu.h"

namespace effnet::bench {
namespace {

using kernels::cuda::check;
using TimingEvent = std::unique_ptr<CUevent_st, decltype(&cudaEventDestroy)>;

TimingEvent timing_event() {
  cudaEvent_t event = nullptr;
  check(cudaEventCreate(&event), "create an event");
  return {event, cudaEventDestroy};
}

}  // namespace

int sets_past_l2(size_t bytes_a_set) {
  int ordinal = 0, l2_bytes = 0;
  check(cudaGetDevice(&ordinal), "find the current card");
  check(cudaDeviceGetAttribute(&l2_bytes, cudaDevAttrL2CacheSize, ordinal), "find the size of its cache");
  return std::max(2, static_cast<int>(kernels::ceil_div(size_t{4} * l2_bytes, bytes_a_set)));
}

double median_microseconds(Device card, int sets, const std::function<void(int set)>& work) {
  constexpr int kWarmUps = 3, kSamples = 21;
  const auto all_sets = [&] {
    for (int set = 0; set < sets; ++set) work(set);
  };
  all_sets();
  const std::unique_ptr<kernels::Graph> graph = card.backend().capture(all_sets);

  // Everything is queued before the host waits, so the card never idles between two marks.
  std::vector<TimingEvent> marks;
  for (int i = 0; i <= kSamples; ++i) marks.push_back(timing_event());
  kernels::cuda::Stream& stream = kernels::cuda::gpu_of(card.backend()).stream;
  for (int i = 1; i < kWarmUps; ++i) graph->replay();
  for (const TimingEvent& mark : marks) {
    graph->replay();
    check(cudaEventRecord(mark.get(), stream.for_other_work()), "record an event");
  }
  card.synchronize();

  std::vector<float> ms(kSamples);
  for (int i = 0; i < kSamples; ++i)
    check(cudaEventElapsedTime(&ms[i], marks[i].get(), marks[i + 1].get()), "read a time");
  std::sort(ms.begin(), ms.end());
  return 1e3 * ms[kSamples / 2] / sets;
}

}  // namespace effnet::bench
