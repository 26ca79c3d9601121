#include "effnet/kernels/cpu/backend.h"

#include <hwy/targets.h>

#include <chrono>

#include "effnet/kernels/cpu/kernel_set.h"
#include "effnet/kernels/host_backend.h"
#include "effnet/kernels/platform/error.h"
#include "effnet/kernels/platform/system.h"

namespace effnet::kernels {
namespace cpu {
namespace {

struct Target {
  int64_t bit;  // Highway's
  MakeKernels* make_kernels;

  const char* name() const { return hwy::TargetName(bit); }
  // Highway asks the processor. The baseline is what the compiler already takes for granted, such as NEON on arm64.
  bool runs_here() const { return (bit & (HWY_SUPPORTED_TARGETS | HWY_ENABLED_BASELINE | HWY_SCALAR)) != 0; }
};

// Best first. HWY_DYNAMIC_DISPATCH makes one choice for the whole process, but each back end makes its own.
constexpr Target kTargets[] = {
#ifdef EFFNET_HAS_AVX3
    {HWY_AVX3, N_AVX3::make_kernels},
#endif
#ifdef EFFNET_HAS_AVX2
    {HWY_AVX2, N_AVX2::make_kernels},
#endif
#ifdef EFFNET_HAS_SSSE3
    {HWY_SSSE3, N_SSSE3::make_kernels},
#endif
#ifdef EFFNET_HAS_NEON
    {HWY_NEON, N_NEON::make_kernels},
#endif
#ifdef EFFNET_HAS_SCALAR
    {HWY_SCALAR, N_SCALAR::make_kernels},
#endif
};

const Target& target_named(const std::string& name) {
  for (const Target& target : kTargets) {
    if (target.name() == name && target.runs_here()) return target;
  }
  throw Error("this build has no " + name + " kernels, or this processor cannot run them");
}

class CpuBackend : public HostBackend {
 public:
  explicit CpuBackend(const Target& target) : name_(target.name()), kernels_(target.make_kernels(workspace_)) {}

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
    if (target.runs_here()) names.emplace_back(target.name());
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
