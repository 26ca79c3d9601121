#include "effnet/kernels/cpu/backend.h"

#include <hwy/targets.h>

#include "effnet/kernels/cpu/kernel_set.h"
#include "effnet/kernels/error.h"
#include "effnet/kernels/host_backend.h"
#include "effnet/kernels/system.h"

namespace effnet::kernels {
namespace cpu {
namespace {

struct Target {
  const char* name;
  int64_t needs;  // Highway's bit for it; 0 if every processor of the architecture runs it
  MakeKernels* make_kernels;
};

constexpr Target kTargets[] = {
#ifdef EFFNET_HAS_AVX3
    {"AVX3", HWY_AVX3, N_AVX3::make_kernels},
#endif
#ifdef EFFNET_HAS_AVX2
    {"AVX2", HWY_AVX2, N_AVX2::make_kernels},
#endif
#ifdef EFFNET_HAS_SSSE3
    {"SSSE3", HWY_SSSE3, N_SSSE3::make_kernels},
#endif
#ifdef EFFNET_HAS_NEON
    {"NEON", 0, N_NEON::make_kernels},
#endif
#ifdef EFFNET_HAS_SCALAR
    {"SCALAR", 0, N_SCALAR::make_kernels},
#endif
};

bool runs_here(const Target& target) { return (hwy::SupportedTargets() & target.needs) == target.needs; }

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
    if (runs_here(target)) names.emplace_back(target.name);
  }
  return names;
}

std::unique_ptr<Backend> open_backend(const std::string& instruction_set) {
  for (const Target& target : kTargets) {
    if (target.name == instruction_set && runs_here(target)) return std::make_unique<CpuBackend>(target);
  }
  throw Error("this build has no " + instruction_set + " kernels, or this processor cannot run them");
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
