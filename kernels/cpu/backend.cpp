#include "effnet/kernels/cpu/backend.h"

#include <chrono>

#include "effnet/kernels/cpu/kernel_set.h"
#include "effnet/kernels/host_backend.h"
#include "effnet/kernels/platform/error.h"
#include "effnet/kernels/platform/system.h"

namespace effnet::kernels {
namespace cpu {
namespace {

struct Target {
  const char* name;
  bool (*runs_here)();
  MakeKernels* make_kernels;
};

// The compiler is asked about the processor, not Highway, whose library spends milliseconds on calibrating a timer in
// every process that loads it.
#ifdef __x86_64__
[[maybe_unused]] bool has_ssse3() { return __builtin_cpu_supports("ssse3"); }
[[maybe_unused]] bool has_avx2() {
  return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") && __builtin_cpu_supports("bmi") &&
         __builtin_cpu_supports("bmi2");
}
[[maybe_unused]] bool has_avx512() {
  return has_avx2() && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512vl") &&
         __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512bw");
}
#endif
[[maybe_unused]] bool always() { return true; }

constexpr Target kTargets[] = {
#ifdef EFFNET_HAS_AVX3
    {"AVX3", has_avx512, N_AVX3::make_kernels},
#endif
#ifdef EFFNET_HAS_AVX2
    {"AVX2", has_avx2, N_AVX2::make_kernels},
#endif
#ifdef EFFNET_HAS_SSSE3
    {"SSSE3", has_ssse3, N_SSSE3::make_kernels},
#endif
#ifdef EFFNET_HAS_NEON
    {"NEON", always, N_NEON::make_kernels},
#endif
#ifdef EFFNET_HAS_SCALAR
    {"SCALAR", always, N_SCALAR::make_kernels},
#endif
};

const Target& target_named(const std::string& name) {
  for (const Target& target : kTargets) {
    if (target.name == name && target.runs_here()) return target;
  }
  throw Error("this build has no " + name + " kernels, or this processor cannot run them");
}

class CpuBackend : public HostBackend {
 public:
  explicit CpuBackend(const Target& target) : name_(target.name), kernels_(target.make_kernels(workspace_)) {}

  std::string description() const override {
    const int threads = thread_count();
    return "CPU (" + name_ + ", " + std::to_string(threads) + (threads == 1 ? " thread)" : " threads)");
  }
  size_t scratch_bytes() const override { return workspace_.bytes(); }

  void copy(void* to, const void* from, size_t bytes) override {
    workspace_.for_each_range(bytes, kBytesPerTask, [&](Range part) {
      std::memcpy(static_cast<char*>(to) + part.begin, static_cast<const char*>(from) + part.begin, part.size());
    });
  }
  void zero(void* to, size_t bytes) override {
    workspace_.for_each_range(bytes, kBytesPerTask,
                              [&](Range part) { std::memset(static_cast<char*>(to) + part.begin, 0, part.size()); });
  }

  PlainKernels& plain() override { return *kernels_.plain; }
  FusedKernels* fused() override { return kernels_.fused.get(); }
  FoldedKernels* folded() override { return kernels_.folded.get(); }

 private:
  static constexpr int64_t kBytesPerTask = 1 << 20;

  std::string name_;
  Workspace workspace_;
  KernelSet kernels_;
};

}  // namespace

std::vector<std::string> instruction_sets() {
  std::vector<std::string> names;
  for (const Target& target : kTargets) {
    if (target.runs_here()) names.emplace_back(target.name);
  }
  return names;
}

std::unique_ptr<Backend> open_backend(const std::string& instruction_set) {
  return std::make_unique<CpuBackend>(target_named(instruction_set));
}

double measure_peak_flops(const std::string& instruction_set) {
  constexpr int64_t kRounds = 1 << 19;
  Workspace workspace;
  const KernelSet kernels = target_named(instruction_set).make_kernels(workspace);
  std::vector<double> flops(workspace.threads());
  double best = 0;
  for (int attempt = 0; attempt < 10; ++attempt) {
    const auto start = std::chrono::steady_clock::now();
    workspace.for_each(std::ssize(flops),
                       [&](int64_t task, Workspace& /*own*/) { flops[task] = kernels.spin(kRounds); });
    const std::chrono::duration<double> seconds = std::chrono::steady_clock::now() - start;
    best = std::max(best, flops[0] * workspace.threads() / seconds.count());
  }
  return best;
}

}  // namespace cpu

std::unique_ptr<Backend> open_cpu_backend() {
  const std::vector<std::string> names = cpu::instruction_sets();
  if (names.empty()) {
    throw Error(
        "this processor runs none of the compiled instruction sets; in a virtual machine, pass the host's CPU "
        "through, and otherwise build with -DEFFNET_CPU_TARGETS=SCALAR");
  }
  return cpu::open_backend(names.front());
}

}  // namespace effnet::kernels
