#include "effnet/tensor/parallel.h"

#include <atomic>
#include <exception>
#include <mutex>

#include "effnet/kernels/platform/system.h"

namespace effnet {

void for_each_item(int64_t count, const std::function<void(int64_t)>& work, const Progress& progress) {
  std::mutex mutex;
  std::exception_ptr failure;
  std::atomic<bool> failed = false;
  int64_t done = 0;
#pragma omp parallel for schedule(dynamic) num_threads(thread_count()) if (count > 1)
  for (int64_t item = 0; item < count; ++item) {
    if (failed) continue;
    try {
      work(item);
      if (progress) {
        const std::lock_guard lock(mutex);
        progress(++done, count);
      }
    } catch (...) {
      if (!failed.exchange(true)) failure = std::current_exception();
    }
  }
  if (failure) std::rethrow_exception(failure);
}

}  // namespace effnet
