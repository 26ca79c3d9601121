#include "effnet/tensor/parallel.h"

#include <atomic>
#include <mutex>

#include "effnet/kernels/platform/team.h"

namespace effnet {

void for_each_item(int64_t count, const std::function<void(int64_t)>& work, const Progress& progress) {
  std::atomic<int64_t> next = 0;
  std::mutex reporting;
  int64_t done = 0;
  const auto take_items = [&](int /*member*/) {
    try {
      for (int64_t item = next++; item < count; item = next++) {
        work(item);
        if (!progress) continue;
        const std::lock_guard lock(reporting);
        progress(++done, count);
      }
    } catch (...) {
      next = count;
      throw;
    }
  };
  count > 1 ? run_as_team(team_size(), take_items) : take_items(0);
}

}  // namespace effnet
