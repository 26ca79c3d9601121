#include "effnet/kernels/cpu/simd/sums.h"

HWY_BEFORE_NAMESPACE();
namespace effnet::kernels::cpu::HWY_NAMESPACE {

void Statistics::add(int64_t chunk, Input all_x, Range rows, Range channels) const {
  for_each_vector(channels, [=, *this](int64_t c, auto lanes) {
    const Column x{all_x.from(rows.begin, c), lanes};
    if (*sums_.at(chunk, kCount, c) == 0) {
      const int64_t first_rows = std::min<int64_t>(rows.size(), 16);
      Vector sum = zero();
      for (int64_t row = 0; row < first_rows; ++row) sum += x[row];
      sums_.add(chunk, kPivot, c, sum / splat(first_rows));
    }
    const Vector centre = pivot(chunk, c);
    const auto take = [&](int64_t row, ProductSums& sums) { sums.add_square(x[row] - centre); };
    add(chunk, c, rows.size(), sum_over_rows(rows.size(), take));
  });
}

void Statistics::settle(const Norm& norm, Workspace& workspace) const {
  workspace.for_each_range(norm.channels, kChannelsPerTask, [&](Range channels) {
    // Every chunk's sums move to the first one's pivot.
    double counts[kChannelsPerTask] = {}, sums[kChannelsPerTask] = {}, squares[kChannelsPerTask] = {};
    const float* pivots = sums_.at(0, kPivot, channels.begin);
    for (int64_t chunk = 0; norm.use_batch && chunk < sums_.slots(); ++chunk) {
      const Input own = sums_.of_slot(chunk).from(0, channels.begin);
#pragma omp simd
      for (int64_t i = 0; i < channels.size(); ++i) {
        const double count = own[kCount][i], sum = own[kSum][i], offset = double{own[kPivot][i]} - pivots[i];
        counts[i] += count;
        sums[i] += sum + count * offset;
        squares[i] += own[kSquares][i] + offset * (2 * sum + count * offset);
      }
    }
    for (int64_t i = 0; i < channels.size(); ++i) {
      settle_forward(norm, channels.begin + i, {counts[i], pivots[i], sums[i], squares[i]});
    }
  });
}

void settle_gradient(const Norm& norm, int64_t count, const GradientParts& parts, Workspace& workspace) {
  workspace.for_each_range(norm.channels, kChannelsPerTask, [&](Range channels) {
    const ColumnTotals sum(parts.sums, parts.rows, channels), centred_sum(parts.centred_sums, parts.rows, channels);
    for (int64_t c = channels.begin; c < channels.end; ++c) {
      settle_backward(norm, c, {static_cast<double>(count), sum[c], centred_sum[c]});
    }
  });
}

ColumnTotals::ColumnTotals(Input table, int64_t rows, Range channels) : first_(channels.begin) {
  for (int64_t row = 0; row < rows; ++row) {
    const float* values = table[row] + channels.begin;
#pragma omp simd
    for (int64_t i = 0; i < channels.size(); ++i) totals_[i] += values[i];
  }
}

}  // namespace effnet::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
