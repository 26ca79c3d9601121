#include "effnet/kernels/cpu/simd/tiles.h"

HWY_BEFORE_NAMESPACE();
namespace effnet::kernels::cpu::HWY_NAMESPACE {
namespace {

// Multiply-adds between one prefetch and the next: six cycles, in which memory delivers no more than a line.
constexpr int kProductsPerRequest = 12;

template <int kRows, int kVectors, class Lanes>
HWY_INLINE void finish_tile(Vector (&sums)[kRows][kVectors], Input addend, Output c, Lanes last) {
  if (addend) {
    EFFNET_UNROLL
    for (int i = 0; i < kRows; ++i) {
      const float* row = addend[i];
      EFFNET_UNROLL
      for (int j = 0; j + 1 < kVectors; ++j) sums[i][j] += load(row + j * kLanes);
      sums[i][kVectors - 1] += last.load(row + (kVectors - 1) * kLanes);
    }
  }
  EFFNET_UNROLL
  for (int i = 0; i < kRows; ++i) {
    float* row = c[i];
    EFFNET_UNROLL
    for (int j = 0; j + 1 < kVectors; ++j) store(sums[i][j], row + j * kLanes);
    last.store(sums[i][kVectors - 1], row + (kVectors - 1) * kLanes);
  }
}

// So many tiles from `row` down.
template <int kRows, int kVectors>
HWY_INLINE void multiply_tiles(const Panel& p, int64_t row, Lookahead::Request next) {
  const int64_t last_lanes = p.columns - (kVectors - 1) * kLanes;
  const float* b_end = p.b[p.depth];
  for (; next.rounds > 0; --next.rounds, row += kRows) {
    Vector sums[kRows][kVectors];
    EFFNET_UNROLL
    for (int i = 0; i < kRows; ++i) {
      EFFNET_UNROLL
      for (int j = 0; j < kVectors; ++j) sums[i][j] = zero();
    }
    const float *a = p.a.from(row).data, *b = p.b.data;
    do {
      Vector row_of_b[kVectors];
      EFFNET_UNROLL
      for (int j = 0; j < kVectors; ++j) row_of_b[j] = load(b + j * kLanes);
      EFFNET_UNROLL
      for (int i = 0; i < kRows; ++i) {
        if (i * kVectors % kProductsPerRequest == 0) prefetch(next.address += next.step);
        const Vector factor = splat(a[i * p.a.row_stride]);
        EFFNET_UNROLL
        for (int j = 0; j < kVectors; ++j) sums[i][j] = MulAdd(factor, row_of_b[j], sums[i][j]);
      }
      a += p.a.column_stride;
      b += p.b.stride;
    } while (b != b_end);
    if (HWY_LIKELY(last_lanes == kLanes)) {
      finish_tile(sums, p.addend.from(row), p.c.from(row), AllLanes{});
    } else {
      finish_tile(sums, p.addend.from(row), p.c.from(row), FirstLanes{last_lanes});
    }
  }
}

// Tiles of kRows rows while they last, then ever lower ones.
template <int kRows, int kVectors>
[[gnu::noinline]] void multiply_rows(const Panel& given, int64_t row, Lookahead& ahead) {
  constexpr int kRequests = ceil_div(kRows * kVectors, kProductsPerRequest);
  const Panel p = given;
  // Tiles of one or two rows would wait for their own results, so 6 and 9 rows are better left to tiles of three.
  constexpr int64_t kLeftForThrees[] = {0, 9, 6, 0};
  const int64_t rows = p.rows - row, left = kRows == 4 ? kLeftForThrees[rows % 4] : 0;
  for (int64_t tiles = (rows >= left ? rows - left : rows) / kRows; tiles > 0;) {
    Lookahead::Request next = ahead.take({tiles, p.depth * kRequests, p.depth * kRows * kVectors / 2});
    if (next.step == 0) {
      next.step = ceil_div<int64_t>(p.wanted_step, kRequests);
      next.address = reinterpret_cast<uintptr_t>(p.wanted != nullptr ? p.wanted : p.b.data) +
                     row / kRows * p.depth * p.wanted_step;
    }
    multiply_tiles<kRows, kVectors>(p, row, next);
    row += next.rounds * kRows;
    tiles -= next.rounds;
  }
  if constexpr (kRows > 1) {
    if (row < p.rows) multiply_rows<std::min(kRows - 1, 4), kVectors>(given, row, ahead);
  }
}

}  // namespace

// A narrower panel takes a taller tile: two multipliers with a latency of four need eight independent sums.
void multiply_panel(const Panel& panel, Lookahead& ahead) {
  if (panel.columns > 2 * kLanes) {
    multiply_rows<kTileRows, 3>(panel, 0, ahead);
  } else if (panel.columns > kLanes) {
    multiply_rows<kRegisters == 16 ? 6 : 8, 2>(panel, 0, ahead);
  } else {
    multiply_rows<8, 1>(panel, 0, ahead);
  }
}

}  // namespace effnet::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
