// The simplest way to use a GPU: one thread for each element, or for each few neighbours that one instruction can load.
#pragma once

#include "effnet/kernels/cuda/gpu.h"
#include "effnet/kernels/cuda/hardware.cuh"

namespace effnet::kernels::cuda::plain {

constexpr int kThreads = 256;

// Launches at least `count` threads. The grid has room for 2^39 of them, more than any card has bytes.
template <class Kernel, class... Arguments>
void launch_each(Gpu& gpu, Kernel kernel, int64_t count, const Arguments&... arguments) {
  gpu.launch(kernel, static_cast<unsigned>(ceil_div<int64_t>(count, kThreads)), kThreads, 0, arguments...);
}

// The first line of such a kernel: waits for the previous one, and returns this thread's number.
EFFNET_DEVICE int64_t begin_each() {
  begin_dependent_work();
  return int64_t{blockIdx.x} * kThreads + threadIdx.x;
}

// The alignment lets the compiler move all of them at once.
template <class T, int kWidth>
struct alignas(kWidth * sizeof(T)) Packet {
  T value[kWidth];

  EFFNET_DEVICE T& operator[](int i) { return value[i]; }
  EFFNET_DEVICE T operator[](int i) const { return value[i]; }
};

template <int kWidth, class T>
EFFNET_DEVICE Packet<T, kWidth> load(const T* from) {
  return *reinterpret_cast<const Packet<T, kWidth>*>(from);
}

template <class T, int kWidth>
EFFNET_DEVICE void store(T* to, const Packet<T, kWidth>& packet) {
  *reinterpret_cast<Packet<T, kWidth>*>(to) = packet;
}

template <class T>
constexpr bool kIsHalf = std::is_same_v<T, bf16> || std::is_same_v<T, f16>;

template <class T>
EFFNET_DEVICE float to_float(T value) {
  if constexpr (kIsHalf<T>) {
    return first_of<T>(value.bits);
  } else {
    return static_cast<float>(value);
  }
}

template <class T>
EFFNET_DEVICE T rounded_to(float value) {
  if constexpr (kIsHalf<T>) {
    return {static_cast<uint16_t>(pack_pair<T>(value, 0))};
  } else {
    return value;
  }
}

// A pixel and a channel of an NHWC tensor.
struct Place {
  int64_t sample;
  int row, column, channel;

  EFFNET_DEVICE Place(int64_t index, int height, int width, int channels) {
    const int64_t pixel = index / channels, line = pixel / width;
    sample = line / height;
    row = static_cast<int>(line - sample * height);
    column = static_cast<int>(pixel - line * width);
    channel = static_cast<int>(index - pixel * channels);
  }
};

}  // namespace effnet::kernels::cuda::plain
