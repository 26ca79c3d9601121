// What kernels work on: untyped pointers into a back end's memory, and the shapes of dense NHWC activations.
#pragma once

#include <cstddef>
#include <cstdint>

// Marks a formula that both the CPU and the GPU evaluate.
#ifdef __CUDACC__
#define EFFNET_HOST_DEVICE __host__ __device__ __forceinline__
#else
#define EFFNET_HOST_DEVICE inline
#endif

namespace effnet {

enum class DType : uint8_t { f32, bf16, f16, i32, u8 };

constexpr size_t size_of(DType type) {
  if (type == DType::u8) return 1;
  return type == DType::bf16 || type == DType::f16 ? 2 : 4;
}

constexpr bool is_floating(DType type) { return type == DType::f32 || type == DType::bf16 || type == DType::f16; }

}  // namespace effnet

namespace effnet::kernels {

template <class Integer>
EFFNET_HOST_DEVICE constexpr Integer ceil_div(Integer a, Integer b) {
  return (a + b - 1) / b;
}

template <class Integer>
EFFNET_HOST_DEVICE constexpr Integer round_up(Integer a, Integer multiple) {
  return ceil_div(a, multiple) * multiple;
}

// Every buffer that a kernel is given starts at a multiple of this many bytes.
constexpr size_t kAlignment = 64;

// An input whose element type is known only at run time. A null view is an input that was left out.
struct ConstView {
  const void* data = nullptr;
  DType dtype = DType::f32;

  template <class T>
  EFFNET_HOST_DEVICE const T* as() const {
    return static_cast<const T*>(data);
  }
  EFFNET_HOST_DEVICE explicit operator bool() const { return data != nullptr; }
};

// An output. It overlaps no input unless its kernel says so.
struct View {
  void* data = nullptr;
  DType dtype = DType::f32;

  template <class T>
  EFFNET_HOST_DEVICE T* as() const {
    return static_cast<T*>(data);
  }
  EFFNET_HOST_DEVICE explicit operator bool() const { return data != nullptr; }
  operator ConstView() const { return {data, dtype}; }
};

// A tensor seen as [samples][pixels][channels].
struct Extent {
  int samples = 0, pixels = 0, channels = 0;

  EFFNET_HOST_DEVICE int64_t rows() const { return int64_t{samples} * pixels; }
  EFFNET_HOST_DEVICE int64_t size() const { return rows() * channels; }
};

// A window that slides over [batch][height][width][channels] and gives [batch][out_height][out_width][out_channels].
// Output pixel (i, j) sees the input from (i * stride - pad_top, j * stride - pad_left) on. The padding at the bottom
// and right follows from the output's size.
struct Window {
  int batch = 0, height = 0, width = 0, channels = 0;
  int kernel_height = 1, kernel_width = 1, stride = 1, pad_top = 0, pad_left = 0;
  int out_height = 0, out_width = 0, out_channels = 0;

  EFFNET_HOST_DEVICE Extent input() const { return {batch, height * width, channels}; }
  EFFNET_HOST_DEVICE Extent output() const { return {batch, out_height * out_width, out_channels}; }
  EFFNET_HOST_DEVICE int taps() const { return kernel_height * kernel_width; }
  bool operator==(const Window&) const = default;
};

}  // namespace effnet::kernels
