// A few neighbouring channels in one thread's registers: how they are loaded, activated and summed.
#pragma once

#include "effnet/kernels/cuda/activations.cuh"

namespace effnet::kernels::cuda::fused {

// Moves to and from memory in accesses of up to 16 bytes.
template <class Number, int kCount>
struct alignas(sizeof(Number) * kCount < 16 ? sizeof(Number) * kCount : 16) Packet {
  Number at[kCount];

  EFFNET_DEVICE Number& operator[](int i) { return at[i]; }
  EFFNET_DEVICE Number operator[](int i) const { return at[i]; }
  EFFNET_DEVICE Packet& operator+=(const Packet& other) {
#pragma unroll
    for (int i = 0; i < kCount; ++i) at[i] += other.at[i];
    return *this;
  }
  EFFNET_DEVICE Packet operator*(Number factor) const {
    Packet product;
#pragma unroll
    for (int i = 0; i < kCount; ++i) product.at[i] = at[i] * factor;
    return product;
  }
};

using Four = Packet<float, 4>;
using Eight = Packet<float, 8>;

template <class T>
EFFNET_DEVICE T read(const void* from) {
  return *static_cast<const T*>(from);
}
template <class T>
EFFNET_DEVICE void write(void* to, const T& value) {
  *static_cast<T*>(to) = value;
}

template <class T = real16>
EFFNET_DEVICE Eight unpack_eight(uint4 pairs) {
  return {{first_of<T>(pairs.x), second_of<T>(pairs.x), first_of<T>(pairs.y), second_of<T>(pairs.y),
           first_of<T>(pairs.z), second_of<T>(pairs.z), first_of<T>(pairs.w), second_of<T>(pairs.w)}};
}
template <class T = real16>
EFFNET_DEVICE uint4 pack_eight(const Eight& v) {
  return {pack_pair<T>(v[0], v[1]), pack_pair<T>(v[2], v[3]), pack_pair<T>(v[4], v[5]), pack_pair<T>(v[6], v[7])};
}

// Asks L2 for an array, such as weights, while the kernel waits for the one before it. The grid shares out the lines.
template <class T>
EFFNET_DEVICE void prefetch_array(const T* array, int count) {
  constexpr int kPerLine = 128 / sizeof(T);
  const unsigned blocks = gridDim.x * gridDim.y, lines = ceil_div(count, kPerLine);
  const unsigned first = (threadIdx.y * blockDim.x + threadIdx.x) * blocks + blockIdx.y * gridDim.x + blockIdx.x;
#pragma unroll 1
  for (unsigned i = first; i < lines; i += blockDim.x * blockDim.y * blocks) prefetch_to_l2(array + i * kPerLine);
}

// 0 <= index < size, in one comparison.
EFFNET_DEVICE bool inside(int index, int size) { return static_cast<unsigned>(index) < static_cast<unsigned>(size); }

// Batch norm needs the sums of x and x^2, but fp32 loses the variance in them when the mean is large. So a thread sums
// x - pivot instead, and takes as its pivot one of the first values it meets, which lies within a few deviations of
// the mean whatever the running mean is. In fp64, which has digits to spare, this undoes the shift, so that parts with
// different pivots can be added.
EFFNET_DEVICE Packet<double, 2> unpivot(int count, float pivot, float sum, float sum_of_squares) {
  const double total = sum + count * double{pivot};
  return {{total, sum_of_squares + pivot * (sum + total)}};
}

// Those sums, for a thread's own channels.
template <int kChannels>
class PivotedSums {
 public:
  using Values = Packet<float, kChannels>;

  // Announces `count` calls of add(), which may be none, and the values of the first.
  EFFNET_DEVICE void expect(int count, const Values& first) {
#pragma unroll
    for (int i = 0; i < kChannels; ++i) pivot_[i] = count_ == 0 ? first[i] : pivot_[i];
    count_ += count;
  }

  EFFNET_DEVICE void add(const Values& values) {
#pragma unroll
    for (int i = 0; i < kChannels; ++i) {
      const float offset = values[i] - pivot_[i];
      sum_[i] += offset;
      squares_[i] += offset * offset;
    }
  }

  // The sums of x, then of x^2.
  EFFNET_DEVICE void totals(Packet<double, kChannels> (&to)[2]) const {
#pragma unroll
    for (int i = 0; i < kChannels; ++i) {
      const Packet<double, 2> both = unpivot(count_, pivot_[i], sum_[i], squares_[i]);
      to[0][i] = both[0];
      to[1][i] = both[1];
    }
  }

 private:
  Values pivot_ = {}, sum_ = {}, squares_ = {};
  int count_ = 0;
};

}  // namespace effnet::kernels::cuda::fused
