// Threads and scratch memory. A kernel cuts its work into tasks, and each task gets a workspace of its own, with one
// thread. So the same code can spread one image over all cores, or run as one task of many that take an image each.
//
// Scratch memory is a stack that never shrinks: after the first step nothing is allocated and no page is new.
//
// Several threads may run kernels at once. So the workspace that a back end gives its kernels only stands for one that
// belongs to the calling thread.
#pragma once

#include <atomic>
#include <memory>
#include <vector>

#include "effnet/kernels/cpu/ranges.h"
#include "effnet/kernels/platform/callback.h"

namespace effnet::kernels::cpu {

class Workspace {
 public:
  Workspace() = default;
  Workspace(const Workspace&) = delete;
  Workspace& operator=(const Workspace&) = delete;

  int threads() const;
  size_t bytes() const;  // that the calling thread and its tasks hold

  // Runs task(index, own workspace) for each index below `count`, in any order. Inside a task denormal numbers count
  // as zero: vanishing gradients are full of them, and some processors take a hundred cycles over each.
  void for_each(int64_t count, Callback<void(int64_t, Workspace&)> task);
  // The same for tasks that can use several threads themselves. While there is a task for every thread each takes its
  // own, and a last round that would leave most threads idle is shared out instead.
  void for_each_whole(int64_t count, Callback<void(int64_t, Workspace&)> task);
  // for_each() for the parts of [0, count).
  void for_each_range(int64_t count, int64_t step, Callback<void(Range)> task);

 private:
  friend class Scratch;

  struct Release {
    size_t bytes;
    void operator()(char* pages) const;
  };
  using Block = std::unique_ptr<char, Release>;
  struct Top {
    size_t block = 0, offset = 0;
  };

  // The tasks that a worker has yet to start, in a cache line of their own.
  struct alignas(128) Run {
    std::atomic<int64_t> next;
    int64_t end;
  };

  static Workspace& of_this_thread();
  size_t held_bytes() const;
  void* push(size_t bytes);

  Run run_{};
  std::vector<Block> blocks_;
  Top top_;
  bool is_task_ = false;
  std::vector<std::unique_ptr<Workspace>> workers_;
};

// Memory from a workspace until the end of the scope. It is aligned to a cache line, and not cleared.
class Scratch {
 public:
  explicit Scratch(Workspace& workspace)
      : workspace_(workspace.is_task_ ? workspace : Workspace::of_this_thread()), before_(workspace_.top_) {}
  ~Scratch() { workspace_.top_ = before_; }
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;

  template <class T = float>
  T* take(int64_t count) {
    return static_cast<T*>(workspace_.push(count * sizeof(T)));
  }
  float* zeros(int64_t count);
  // Rows have room for whole vectors, and are an odd number of cache lines apart, so that a column of them spreads
  // over all the sets of a cache.
  Output tile(int64_t rows, int64_t columns);

 private:
  Workspace& workspace_;
  Workspace::Top before_;
};

}  // namespace effnet::kernels::cpu
