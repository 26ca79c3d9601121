#include "effnet/kernels/cpu/simd/kernels.h"

#include "effnet/kernels/cpu/kernel_set.h"

HWY_BEFORE_NAMESPACE();
namespace effnet::kernels::cpu::HWY_NAMESPACE {
namespace {

double spin(int64_t rounds) {
  constexpr int kChains = kRegisters * 3 / 4;
  volatile float unknown = 0.5F;  // or the compiler would do the arithmetic
  const Vector half = splat(unknown);
  Vector chains[kChains];
  EFFNET_UNROLL
  for (int i = 0; i < kChains; ++i) chains[i] = splat(i);
  for (int64_t round = 0; round < rounds; ++round) {
    EFFNET_UNROLL
    for (Vector& chain : chains) chain = MulAdd(chain, half, half);
  }
  EFFNET_UNROLL
  for (const Vector& chain : chains) unknown = hn::GetLane(chain);
  return 2.0 * kLanes * kChains * rounds;
}

}  // namespace

KernelSet make_kernels(Workspace& workspace) {
  return {std::make_unique<Plain>(workspace), std::make_unique<Fused>(workspace), std::make_unique<Folded>(workspace),
          spin};
}

}  // namespace effnet::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
