// Loads and stores of views, whose floating-point type a kernel learns only when it runs. So one kernel serves fp32,
// bf16, f16 and any mixture of them. All threads take the same branches, which then cost next to nothing.
#pragma once

#include "effnet/kernels/cuda/plain/each.cuh"

namespace effnet::kernels::cuda::plain {

template <int kWidth>
using Floats = Packet<float, kWidth>;

// Neighbouring elements as they lay in memory. A thread waits for a load only when it first uses the bits, so one that
// fetches all its inputs before it asks for their values() waits just once.
template <int kWidth>
struct Fetched {
  Packet<uint32_t, kWidth> words;
  DType type;

  template <class Half>
  EFFNET_DEVICE Floats<kWidth> widened() const {
    Floats<kWidth> result;
#pragma unroll
    for (int i = 0; i < kWidth; ++i)
      result[i] = i % 2 == 0 ? first_of<Half>(words[i / 2]) : second_of<Half>(words[i / 2]);
    return result;
  }

  EFFNET_DEVICE Floats<kWidth> values() const {
    if (type == DType::bf16) return widened<bf16>();
    if (type == DType::f16) return widened<f16>();
    Floats<kWidth> result;
#pragma unroll
    for (int i = 0; i < kWidth; ++i) result[i] = float_from_bits(words[i]);
    return result;
  }
};

// kWidth is 1 or 4. An input that was left out gives zeros.
template <int kWidth>
EFFNET_DEVICE Fetched<kWidth> fetch(ConstView view, int64_t index) {
  Fetched<kWidth> fetched{{}, view.dtype};
  if (!view) return fetched;
  if (view.dtype == DType::f32) {
    fetched.words = load<kWidth>(view.as<uint32_t>() + index);
  } else if constexpr (kWidth == 1) {
    fetched.words[0] = view.as<uint16_t>()[index];
  } else {
    const auto pairs = load<2>(reinterpret_cast<const uint32_t*>(view.as<uint16_t>() + index));
    fetched.words[0] = pairs[0];
    fetched.words[1] = pairs[1];
  }
  return fetched;
}

template <int kWidth>
EFFNET_DEVICE Floats<kWidth> load(ConstView view, int64_t index) {
  return fetch<kWidth>(view, index).values();
}

template <class Half, int kWidth>
EFFNET_DEVICE void store_rounded(Half* to, const Floats<kWidth>& values) {
  if constexpr (kWidth == 1) {
    *to = rounded_to<Half>(values[0]);
  } else {
    store(reinterpret_cast<uint32_t*>(to),
          Packet<uint32_t, 2>{{pack_pair<Half>(values[0], values[1]), pack_pair<Half>(values[2], values[3])}});
  }
}

template <int kWidth>
EFFNET_DEVICE void store(View view, int64_t index, const Floats<kWidth>& values) {
  if (view.dtype == DType::f32) {
    store(view.as<float>() + index, values);
  } else if (view.dtype == DType::bf16) {
    store_rounded(view.as<bf16>() + index, values);
  } else {
    store_rounded(view.as<f16>() + index, values);
  }
}

// Launches a thread for every four of `count` elements if they are in pixels of so many channels, or else for each.
template <class Kernel, class... Arguments>
void launch_by_channels(Gpu& gpu, int channels, Kernel by_fours, Kernel singly, int64_t count,
                        const Arguments&... arguments) {
  const int width = channels % 4 == 0 ? 4 : 1;
  launch_each(gpu, width == 4 ? by_fours : singly, count / width, arguments...);
}

}  // namespace effnet::kernels::cuda::plain
