#include "effnet/tests/kernels/cases/cases.h"

#include <fmt/core.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>

#include "effnet/tests/support/support.h"

namespace effnet::testing {
namespace {

// The 2-norm alone would let one wrong element hide among a million, so the worst element is bounded too.
void compare(const Result& actual, const Result& expected) {
  double error = 0, size = 0, worst = 0, largest = 0;
  size_t worst_at = 0;
  for (size_t i = 0; i < expected.values.size(); ++i) {
    const double miss = std::fabs(double{actual.values[i]} - expected.values[i]);
    error += miss * miss;
    size += double{expected.values[i]} * expected.values[i];
    largest = std::max<double>(largest, std::fabs(expected.values[i]));
    if (!(miss <= worst) && !std::isnan(worst)) worst = miss, worst_at = i;
  }
  const bool agrees = std::sqrt(error) <= actual.tolerance * std::sqrt(size) && worst <= 3 * actual.tolerance * largest;
  CHECK_MESSAGE(agrees, fmt::format("{}: relative error {:.2e}, allowed {:.2e}; worst is [{}] of {}: {} for {}",
                                    actual.name, std::sqrt(error / size), actual.tolerance, worst_at,
                                    actual.values.size(), actual.values[worst_at], expected.values[worst_at]));
}

std::vector<Result> run_trial(Backend& backend, Backend& tested, const KernelCase& kernel_case) {
  Trial trial(backend, tested);
  kernel_case.run(trial);
  return trial.finish();
}

}  // namespace

std::vector<Result> run_case(Backend& backend, const KernelCase& kernel_case) {
  return run_trial(backend, backend, kernel_case);
}

void check_cases(Backend& backend, const KernelCases& cases) {
  const char* only = std::getenv("EFFNET_CASE");
  const auto reference = open_reference_backend();
  for (const KernelCase& kernel_case : cases) {
    if (only != nullptr && !contains(kernel_case.name, only)) continue;
    INFO(kernel_case.name, " on ", backend.description());
    const std::vector<Result> expected = run_trial(*reference, backend, kernel_case),
                              actual = run_case(backend, kernel_case);
    REQUIRE(!actual.empty());
    for (size_t i = 0; i < actual.size(); ++i) compare(actual[i], expected[i]);
  }
}

bool same_bits(const std::vector<Result>& a, const std::vector<Result>& b) {
  return std::equal(a.begin(), a.end(), b.begin(), b.end(), [](const Result& x, const Result& y) {
    return std::memcmp(x.values.data(), y.values.data(), x.values.size() * sizeof(float)) == 0;
  });
}

Window window_of(const WindowOptions& o) {
  const int out_height = ceil_div(o.height, o.stride), out_width = ceil_div(o.width, o.stride);
  const auto pad = [&](int in, int out) {
    return (o.same ? std::max((out - 1) * o.stride + o.kernel - in, 0) : o.kernel) / 2;
  };
  return {o.batch,
          o.height,
          o.width,
          o.channels,
          o.kernel,
          o.kernel,
          o.stride,
          pad(o.height, out_height),
          pad(o.width, out_width),
          out_height,
          out_width,
          o.out_channels != 0 ? o.out_channels : o.channels};
}

std::string describe(const Window& w) {
  return fmt::format("{}x{}x{}x{} to {}, {}x{} stride {} pad {},{}", w.batch, w.height, w.width, w.channels,
                     w.out_channels, w.kernel_height, w.kernel_width, w.stride, w.pad_top, w.pad_left);
}

std::string describe(const PointwiseShape& shape) {
  return fmt::format("{}x{}, narrow {} wide {}", shape.samples, shape.pixels, shape.narrow, shape.wide);
}

}  // namespace effnet::testing
