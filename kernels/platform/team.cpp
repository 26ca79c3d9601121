#include "effnet/kernels/platform/team.h"

#include <tbb/global_control.h>
#include <tbb/info.h>
#include <tbb/parallel_for.h>
#include <tbb/task_arena.h>

#include <optional>
#include <utility>

#include "effnet/kernels/platform/system.h"

namespace effnet {
namespace {

thread_local bool is_member = false;

class Membership {
 public:
  Membership() = default;
  ~Membership() { is_member = before_; }
  Membership(const Membership&) = delete;
  Membership& operator=(const Membership&) = delete;

 private:
  bool before_ = std::exchange(is_member, true);
};

// Where oneTBB's workers find tasks. Each calling thread has its own, so that it never runs another caller's work.
struct Arena {
  std::optional<tbb::global_control> more_threads_than_cores;
  tbb::task_arena tasks;

  explicit Arena(int size) : tasks(size) {
    if (size > tbb::info::default_concurrency()) {
      more_threads_than_cores.emplace(tbb::global_control::max_allowed_parallelism, size);
    }
  }
};

}  // namespace

int team_size() { return is_member ? 1 : thread_count(); }

void run_as_team(int size, Callback<void(int member)> work) {
  const auto play = [&](int member) {
    const Membership membership;
    work(member);
  };
  if (size == 1) return play(0);
  thread_local std::optional<Arena> arena;
  if (!arena || arena->tasks.max_concurrency() != size) arena.emplace(size);
  arena->tasks.execute([&] {
    // Isolated, so that a program that cancels tasks of its own cannot cut ours short. The static partitioner offers
    // each member to the same thread every time, which keeps its caches warm.
    tbb::task_group_context context(tbb::task_group_context::isolated);
    tbb::parallel_for(0, size, play, tbb::static_partitioner(), context);
  });
}

}  // namespace effnet
