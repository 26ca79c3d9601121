// For tests that need published weights.
#pragma once

#include <cstdlib>
#include <string>

#include "effnet/kernels/platform/error.h"
#include "effnet/models/model.h"
#include "effnet/models/weights/hub.h"
#include "effnet/tests/support/support.h"

namespace effnet::testing {

// Whether the model's files are cached or could be downloaded. If not, the test is marked as skipped and should
// return; with CI=true it fails.
inline bool hub_has(const std::string& name) {
  const std::string problem = error_of([&] {
    hub_file(name, "config.json");
    hub_file(name, "model.safetensors");
  });
  if (problem.empty()) return true;
  const char* in_ci = std::getenv("CI");
  if (in_ci != nullptr && std::string_view(in_ci) == "true") FAIL(problem);
  skip(problem);
  return false;
}

}  // namespace effnet::testing
