// Sums over the rows of a tensor, one for each channel. Registers hold the sum of a strip, a table in fp32 holds that
// of a chunk, and the chunks are added in order in fp64. So no sum depends on which thread took which chunk.
#pragma once

#include "effnet/kernels/cpu/simd/vector.h"
#include "effnet/kernels/formulas/batch_norm.h"

HWY_BEFORE_NAMESPACE();
namespace effnet::kernels::cpu::HWY_NAMESPACE {

// [slots][kinds][channels], starting at zero.
class Sums {
 public:
  Sums(int64_t slots, int64_t kinds, int64_t channels, Scratch& scratch)
      : slots_(slots), kinds_(kinds), stride_(round_up<int64_t>(channels, 16)) {
    data_ = scratch.zeros(slots * kinds * stride_);
  }

  int64_t slots() const { return slots_; }
  float* at(int64_t slot, int64_t kind, int64_t channel) const {
    return data_ + (slot * kinds_ + kind) * stride_ + channel;
  }
  HWY_INLINE void add(int64_t slot, int64_t kind, int64_t channel, Vector value) const {
    store(load(at(slot, kind, channel)) + value, at(slot, kind, channel));
  }
  // The sums of one slot, with a row for each kind.
  Input of_slot(int64_t slot) const { return {at(slot, 0, 0), stride_}; }
  // One kind of sum, with a row for each slot.
  Input of_kind(int64_t kind) const { return {at(0, kind, 0), kinds_ * stride_}; }

 private:
  int64_t slots_, kinds_, stride_;
  float* data_;
};

// Sums for each sample. Chunks and samples both run through the rows in order, so wherever the two meet, chunk + sample
// is a slot that no other pair has.
class SampleSums : public Sums {
 public:
  SampleSums(Extent extent, const Split& chunks, int64_t kinds, Scratch& scratch)
      : Sums(chunks.count() + extent.samples, kinds, extent.channels, scratch), extent_(extent), step_(chunks.step) {}

  static int64_t slot(int64_t chunk, int64_t sample) { return chunk + sample; }
  Range slots_of(int64_t sample) const {
    return {slot(sample * extent_.pixels / step_, sample),
            slot(((sample + 1) * extent_.pixels - 1) / step_, sample) + 1};
  }

 private:
  Extent extent_;
  int64_t step_;
};

// The sums of u and of u v. Both directions of batch norm need such a pair.
struct ProductSums {
  Vector sum, products;

  // Spelled out, because a constructor that the compiler writes is not compiled for the instruction set.
  HWY_INLINE ProductSums() : sum(zero()), products(zero()) {}
  HWY_INLINE void add(Vector u, Vector v) {
    sum += u;
    products = MulAdd(u, v, products);
  }
  HWY_INLINE void add_square(Vector u) { add(u, u); }
};

// Calls visit(row, sums) for each row. Even and odd rows have sums of their own, so that an addition need not wait for
// the one before.
template <class Visit>
HWY_INLINE ProductSums sum_over_rows(int64_t rows, Visit visit) {
  ProductSums even, odd;
  int64_t row = 0;
  for (; row + 1 < rows; row += 2) {
    visit(row, even);
    visit(row + 1, odd);
  }
  if (row < rows) visit(row, even);
  even.sum += odd.sum;
  even.products += odd.products;
  return even;
}

// What settles a norm forward. Each chunk sums about a pivot of its own: the mean of its first rows.
class Statistics {
 public:
  Statistics(int64_t channels, int64_t chunks, Scratch& scratch) : sums_(chunks, kKinds, channels, scratch) {}

  // `x` is the whole tensor. A chunk's first rows must come this way, as they set the pivot.
  void add(int64_t chunk, Input x, Range rows, Range channels) const;

  HWY_INLINE Vector pivot(int64_t chunk, int64_t channel) const { return load(sums_.at(chunk, kPivot, channel)); }
  // The sums of x - pivot and of its square.
  HWY_INLINE void add(int64_t chunk, int64_t channel, int64_t rows, const ProductSums& strip) const {
    sums_.add(chunk, kCount, channel, splat(rows));
    sums_.add(chunk, kSum, channel, strip.sum);
    sums_.add(chunk, kSquares, channel, strip.products);
  }

  void settle(const Norm& norm, Workspace& workspace) const;

 private:
  enum Kind { kCount, kPivot, kSum, kSquares, kKinds };

  Sums sums_;
};

// What settles a norm backward: the sums of g and of g (x - mean), with a row for each part of the tensor.
struct GradientParts {
  Input sums, centred_sums;
  int64_t rows;
};

// `count` is the number of values in a channel.
void settle_gradient(const Norm& norm, int64_t count, const GradientParts& parts, Workspace& workspace);

// The same, where the parts are chunks.
class GradientStatistics {
 public:
  GradientStatistics(int64_t channels, int64_t chunks, Scratch& scratch) : sums_(chunks, 2, channels, scratch) {}

  HWY_INLINE void add(int64_t chunk, int64_t channel, const ProductSums& strip) const {
    sums_.add(chunk, 0, channel, strip.sum);
    sums_.add(chunk, 1, channel, strip.products);
  }
  void settle(const Norm& norm, int64_t rows, Workspace& workspace) const {
    settle_gradient(norm, rows, {sums_.of_kind(0), sums_.of_kind(1), sums_.slots()}, workspace);
  }

 private:
  Sums sums_;
};

// How many channels make a task where each takes only scalar arithmetic.
constexpr int64_t kChannelsPerTask = 64;

// The sums, in fp64, down the columns of one such task.
class ColumnTotals {
 public:
  ColumnTotals(Input table, int64_t rows, Range channels);
  double operator[](int64_t channel) const { return totals_[channel - first_]; }

 private:
  int64_t first_;
  double totals_[kChannelsPerTask] = {};
};

}  // namespace effnet::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
