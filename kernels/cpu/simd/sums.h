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
  double total(Range slots, int64_t kind, int64_t channel) const {
    double sum = 0;
    for (int64_t slot = slots.begin; slot < slots.end; ++slot) sum += *at(slot, kind, channel);
    return sum;
  }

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

// means[channel] = the first kind of sum over `slots`, divided by `count`.
void take_means(const Sums& sums, Range slots, int64_t count, int64_t channels, float* means);

// What settles a norm forward. Each chunk sums about a pivot of its own: the mean of its first strip.
class Statistics {
 public:
  Statistics(const Norm& norm, int64_t chunks, Scratch& scratch)
      : norm_(norm), sums_(norm.use_batch ? chunks : 0, kKinds, norm.channels, scratch) {}

  template <class Values>
  HWY_INLINE void add(int64_t chunk, int64_t channel, Values x, int64_t rows, Lookahead& ahead) const {
    if (!norm_.use_batch) return;
    if (*sums_.at(chunk, kCount, channel) == 0) {
      Vector sum = zero();
      for (int64_t row = 0; row < rows; ++row) sum += x[row];
      sums_.add(chunk, kPivot, channel, sum / splat(rows));
    }
    // Two rows at a time, so that an addition need not wait for the one before.
    const Vector pivot = load(sums_.at(chunk, kPivot, channel));
    const Vector odd_one = rows % 2 != 0 ? x[rows - 1] - pivot : zero();
    Vector sum[2] = {odd_one, zero()}, squares[2] = {odd_one * odd_one, zero()};
    for_each_row(rows / 2, ahead, [&](int64_t pair) {
      EFFNET_UNROLL
      for (int i = 0; i < 2; ++i) {
        const Vector centred = x[2 * pair + i] - pivot;
        sum[i] += centred;
        squares[i] = MulAdd(centred, centred, squares[i]);
      }
    });
    sums_.add(chunk, kCount, channel, splat(rows));
    sums_.add(chunk, kSum, channel, sum[0] + sum[1]);
    sums_.add(chunk, kSquares, channel, squares[0] + squares[1]);
  }
  // `x` is the whole tensor.
  void add(int64_t chunk, Input x, Range rows, Range channels, Lookahead& ahead) const;

  void settle(Workspace& workspace) const;

 private:
  enum Kind { kCount, kPivot, kSum, kSquares, kKinds };

  Norm norm_;
  Sums sums_;
};

// What settles a norm backward: the sums of g and of g (x - mean).
class GradientStatistics {
 public:
  struct Strip {
    Vector sum, centred_sum;

    // Spelled out, because a constructor that the compiler writes is not compiled for the instruction set.
    HWY_INLINE Strip() : sum(zero()), centred_sum(zero()) {}
    HWY_INLINE void add(Vector g, Vector centred) {
      sum += g;
      centred_sum = MulAdd(g, centred, centred_sum);
    }
  };

  GradientStatistics(const Norm& norm, int64_t chunks, Scratch& scratch)
      : norm_(norm), sums_(chunks, 2, norm.channels, scratch) {}

  HWY_INLINE void add(int64_t chunk, int64_t channel, const Strip& strip) const {
    sums_.add(chunk, 0, channel, strip.sum);
    sums_.add(chunk, 1, channel, strip.centred_sum);
  }
  void settle(int64_t rows, Workspace& workspace) const;

 private:
  Norm norm_;
  Sums sums_;
};

// How many channels make a task where each takes only scalar arithmetic.
constexpr int64_t kChannelsPerTask = 64;

}  // namespace effnet::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
