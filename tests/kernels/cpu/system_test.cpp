#include "effnet/kernels/platform/system.h"

#include <sys/resource.h>

#include "effnet/tests/support/support.h"

namespace effnet::testing {
namespace {

TEST_CASE("memory in use lowers what is available under a limit, but not what is granted") {
  constexpr size_t kTaken = size_t{64} << 20;
  rlimit before{};
  REQUIRE(getrlimit(RLIMIT_DATA, &before) == 0);
  const rlimit lowered{available_memory() / 2, before.rlim_max};
  REQUIRE(setrlimit(RLIMIT_DATA, &lowered) == 0);

  const size_t available = available_memory();
  void* pages = allocate_pages(kTaken);
  CHECK(available_memory() <= available - kTaken);
  CHECK(granted_memory() == lowered.rlim_cur);
  release_pages(pages, kTaken);
  setrlimit(RLIMIT_DATA, &before);
}

}  // namespace
}  // namespace effnet::testing
