#include <cfloat>

#include "effnet/kernels/cpu/backend.h"
#include "effnet/kernels/platform/system.h"
#include "effnet/tests/kernels/cpu/more_cases.h"
#include "effnet/tests/support/support.h"

namespace effnet::testing {
namespace {

class ScopedThreads {
 public:
  explicit ScopedThreads(int threads) { set_thread_count(threads); }
  ~ScopedThreads() { set_thread_count(0); }
  ScopedThreads(const ScopedThreads&) = delete;
  ScopedThreads& operator=(const ScopedThreads&) = delete;
};

void check_every_instruction_set(const KernelCases& cases) {
  REQUIRE(!cpu::instruction_sets().empty());
  for (const std::string& name : cpu::instruction_sets()) check_cases(*cpu::open_backend(name), cases);
}

TEST_CASE("the plain kernels agree with the reference") { check_every_instruction_set(plain_cases()); }
TEST_CASE("the fused kernels agree with the reference") { check_every_instruction_set(fused_cases()); }
TEST_CASE("the folded kernels agree with the reference") { check_every_instruction_set(folded_cases()); }
TEST_CASE("work that is cut into many tasks agrees with the reference") {
  check_every_instruction_set(many_task_cases());
}

TEST_CASE("random shapes agree with the reference") { check_every_instruction_set(random_shape_cases(16)); }

TEST_CASE("1, 2, 3 and 7 threads give the same bits") {
  const auto backend = open_cpu_backend();
  for (const KernelCases& cases : {plain_cases(), fused_cases(), folded_cases(), many_task_cases()}) {
    for (const KernelCase& kernel_case : cases) {
      std::vector<Result> alone;
      for (const int threads : {1, 2, 3, 7}) {
        const ScopedThreads scope(threads);
        const std::vector<Result> results = run_case(*backend, kernel_case);
        if (threads == 1) alone = results;
        CHECK_MESSAGE(same_bits(results, alone), kernel_case.name, " on ", threads, " threads");
      }
    }
  }
}

TEST_CASE("scratch memory stops growing after the first run") {
  const auto backend = open_cpu_backend();
  const ScopedThreads one(1);
  const auto bytes_after_a_run = [&] {
    for (const KernelCase& kernel_case : many_task_cases()) run_case(*backend, kernel_case);
    return backend->scratch_bytes();
  };
  const size_t first = bytes_after_a_run();
  CHECK(first > 0);
  CHECK(bytes_after_a_run() == first);
}

TEST_CASE("sigmoid and SiLU are within a millionth of their values") {
  std::vector<float> x;
  for (int i = -20'000; i <= 20'000; ++i) x.push_back(i * 5e-4F);
  const auto count = std::ssize(x);
  x.insert(x.end(), {-5300, 5300, FLT_MAX, -FLT_MAX, NAN});
  for (const std::string& name : cpu::instruction_sets()) {
    INFO(name);
    const auto backend = cpu::open_backend(name);
    std::vector<float> sigmoids(x.size()), silus(x.size());
    backend->plain().unary(Unary::sigmoid, x.data(), sigmoids.data(), std::ssize(x));
    backend->plain().unary(Unary::silu, x.data(), silus.data(), std::ssize(x));
    double worst = 0;
    for (int64_t i = 0; i < count; ++i) {
      const double exact = 1 / (1 + std::exp(-double{x[i]}));
      worst = std::max(worst, std::fabs(sigmoids[i] / exact - 1));
      if (x[i] != 0) worst = std::max(worst, std::fabs(silus[i] / (x[i] * exact) - 1));
    }
    CHECK(worst < 1.2e-6);
    CHECK(std::fabs(silus[count]) < 1e-20F);
    CHECK(silus[count + 1] == 5300);
    CHECK(silus[count + 2] == FLT_MAX);
    CHECK(std::fabs(silus[count + 3]) < 1e-20F);
    CHECK(std::isnan(sigmoids.back()));
    CHECK(std::isnan(silus.back()));
  }
}

TEST_CASE("denormals are flushed inside a kernel, and the caller's arithmetic keeps them") {
  float value = FLT_MIN;
  open_cpu_backend()->plain().affine(&value, &value, 1, 0.5F, 0);
#if defined(__x86_64__) || defined(__aarch64__)
  CHECK(value == 0);
#endif
  volatile float smallest = FLT_MIN;
  CHECK(smallest / 2 > 0);
}

TEST_CASE("an instruction set that is not there is refused by name") { CHECK_ERROR("MMX", cpu::open_backend("MMX")); }

}  // namespace
}  // namespace effnet::testing
