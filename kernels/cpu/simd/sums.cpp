#include "effnet/kernels/cpu/simd/sums.h"

HWY_BEFORE_NAMESPACE();
namespace effnet::kernels::cpu::HWY_NAMESPACE {

void take_means(const Sums& sums, Range slots, int64_t count, int64_t channels, float* means) {
  for_each_vector({0, channels}, [&](int64_t c, auto lanes) {
    Vector sum = zero();
    for (int64_t slot = slots.begin; slot < slots.end; ++slot) sum += load(sums.at(slot, 0, c));
    lanes.store(sum / splat(count), means + c);
  });
}

void Statistics::add(int64_t chunk, Input x, Range rows, Range channels, Lookahead& ahead) const {
  for_each_vector(channels, [&](int64_t c, auto lanes) {
    add(chunk, c, Column{x.from(rows.begin, c), lanes}, rows.size(), ahead);
  });
}

void Statistics::settle(Workspace& workspace) const {
  workspace.for_each_range(norm_.channels, kChannelsPerTask, [&](Range channels) {
    for (int64_t c = channels.begin; c < channels.end; ++c) {
      // Every chunk's sums move to the first one's pivot.
      Moments moments{.pivot = norm_.use_batch ? *sums_.at(0, kPivot, c) : 0};
      for (int64_t chunk = 0; chunk < sums_.slots(); ++chunk) {
        const double count = *sums_.at(chunk, kCount, c), sum = *sums_.at(chunk, kSum, c);
        const double offset = *sums_.at(chunk, kPivot, c) - moments.pivot;
        moments.count += count;
        moments.sum += sum + count * offset;
        moments.sum_of_squares += *sums_.at(chunk, kSquares, c) + offset * (2 * sum + count * offset);
      }
      settle_forward(norm_, c, moments);
    }
  });
}

void GradientStatistics::settle(int64_t rows, Workspace& workspace) const {
  const Range all{0, sums_.slots()};
  workspace.for_each_range(norm_.channels, kChannelsPerTask, [&](Range channels) {
    for (int64_t c = channels.begin; c < channels.end; ++c) {
      settle_backward(norm_, c, {static_cast<double>(rows), sums_.total(all, 0, c), sums_.total(all, 1, c)});
    }
  });
}

}  // namespace effnet::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
