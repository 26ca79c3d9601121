#include "effnet/kernels/platform/team.h"

#include <atomic>
#include <thread>
#include <vector>

#include "effnet/kernels/platform/error.h"
#include "effnet/kernels/platform/system.h"
#include "effnet/tests/support/support.h"

namespace effnet::testing {
namespace {

TEST_CASE("each member of a team plays once, alone in any team of its own, and an exception reaches the caller") {
  set_thread_count(5);
  std::vector<int> played(5);
  run_as_team(team_size(),
              [&](int member) { run_as_team(team_size(), [&](int inner) { played.at(member) += 1 + inner; }); });
  CHECK(played == std::vector(5, 1));
  CHECK_ERROR("the fourth", run_as_team(team_size(), [](int member) {
                if (member == 3) throw Error("the fourth");
              }));
  CHECK(team_size() == 5);
  set_thread_count(0);
}

TEST_CASE("a team does not wait for threads that are held up elsewhere") {
  set_thread_count(2);
  std::atomic<int> held = 0;
  std::atomic<bool> released = false;
  std::thread other([&] {
    run_as_team(team_size(), [&](int /*member*/) {
      ++held;
      released.wait(false);
    });
  });
  while (held < 2) std::this_thread::yield();
  std::atomic<int> played = 0;
  run_as_team(team_size(), [&](int /*member*/) { ++played; });
  CHECK(played == 2);
  released = true;
  released.notify_all();
  other.join();
  set_thread_count(0);
}

}  // namespace
}  // namespace effnet::testing
