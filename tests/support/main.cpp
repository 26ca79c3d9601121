#define DOCTEST_CONFIG_IMPLEMENT
#include <doctest/doctest.h>

#include <algorithm>
#include <string_view>

#include "effnet/tests/support/support.h"

// With --skip-status, which CTest passes, a test that has skipped itself and failed nothing ends with the status 77.
int main(int argc, char** argv) {
  const int status = doctest::Context(argc, argv).run();
  const bool tells_skips = std::count(argv, argv + argc, std::string_view("--skip-status")) > 0;
  return status == 0 && tells_skips && effnet::testing::has_skipped() ? 77 : status;
}
