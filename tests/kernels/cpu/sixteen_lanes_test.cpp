#include "effnet/kernels/cpu/kernel_set.h"
#include "effnet/kernels/host_backend.h"
#include "effnet/tests/kernels/cpu/more_cases.h"
#include "effnet/tests/support/support.h"

namespace effnet::kernels::cpu::N_SIXTEEN_LANES {
MakeKernels make_kernels;
}

namespace effnet::testing {
namespace {

// The kernels with AVX-512's lanes, masks and register blocking, on any processor. See sixteen_lanes/hwy/highway.h.
class SixteenLanes : public HostBackend {
 public:
  std::string description() const override { return "sixteen emulated lanes"; }
  PlainKernels& plain() override { return *kernels_.plain; }
  FusedKernels* fused() override { return kernels_.fused.get(); }
  FoldedKernels* folded() override { return kernels_.folded.get(); }

 private:
  cpu::Workspace workspace_;
  cpu::KernelSet kernels_ = cpu::N_SIXTEEN_LANES::make_kernels(workspace_);
};

TEST_CASE("the kernels agree with the reference at sixteen lanes") {
  SixteenLanes backend;
  for (const KernelCases& cases : {plain_cases(), fused_cases(), folded_cases(), many_task_cases()})
    check_cases(backend, cases);
}

}  // namespace
}  // namespace effnet::testing
