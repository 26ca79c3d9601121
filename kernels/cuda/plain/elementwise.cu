// Kernels whose outputs each depend on one element of every input. Memory sets their speed, so a thread moves four
// neighbours at a time.
#include "effnet/kernels/cuda/plain/plain.h"
#include "effnet/kernels/cuda/plain/views.cuh"
#include "effnet/kernels/platform/error.h"

namespace effnet::kernels::cuda {
namespace plain {
namespace {

// y[i] = function(x[i]...). y may be one of the x.
template <class Function, class Out, class... In>
__global__ void __launch_bounds__(kThreads) map_elements(Function function, int64_t count, Out* y, const In*... x) {
  const int64_t first = 4 * begin_each();
  if (first + 4 <= count) {
    const auto apply = [&](const Packet<In, 4>&... inputs) {
      Packet<Out, 4> result;
#pragma unroll
      for (int i = 0; i < 4; ++i) result[i] = rounded_to<Out>(function(to_float(inputs[i])...));
      return result;
    };
    store(y + first, apply(load<4>(x + first)...));
  } else {
#pragma unroll 1
    for (int64_t i = first; i < count; ++i) y[i] = rounded_to<Out>(function(to_float(x[i])...));
  }
}

template <class Function, class Out, class... In>
void map(Gpu& gpu, Function function, int64_t count, Out* y, const In*... x) {
  launch_each(gpu, map_elements<Function, Out, In...>, ceil_div<int64_t>(count, 4), function, count, y, x...);
}

struct Constant {
  float value;
  EFFNET_DEVICE float operator()() const { return value; }
};
struct Identity {
  EFFNET_DEVICE float operator()(float x) const { return x; }
};
struct Add {
  EFFNET_DEVICE float operator()(float a, float b) const { return a + b; }
};
struct Affine {
  float scale, shift;
  EFFNET_DEVICE float operator()(float x) const { return scale * x + shift; }
};
struct Evaluate {
  Unary op;
  EFFNET_DEVICE float operator()(float x) const { return evaluate(op, x); }
};
struct ChainRule {
  Unary op;
  EFFNET_DEVICE float operator()(float x, float y_grad) const { return y_grad * slope(op, x); }
};

// Calls `action` with y's typed pointer.
template <class Action>
void with_floating_type(View y, const Action& action) {
  switch (y.dtype) {
    case DType::f32: return action(y.as<float>());
    case DType::bf16: return action(y.as<bf16>());
    case DType::f16: return action(y.as<f16>());
    default: throw Error("a kernel was asked to write integers, but writes only floating-point numbers");
  }
}

// Whether every run of four indices of the walk is, in this array, one aligned packet or one broadcast element.
bool moves_in_fours(const Walk& walk, const int64_t* stride, ConstView array) {
  const int last = walk.rank - 1;
  if (walk.size[last] % 4 != 0) return false;
  if (stride[last] == 0) return true;
  bool aligned = stride[last] == 1 && reinterpret_cast<uintptr_t>(array.data) % (4 * size_of(array.dtype)) == 0;
  for (int axis = 0; axis < last; ++axis) aligned &= stride[axis] % 4 == 0;
  return aligned;
}

template <int kWidth>
EFFNET_DEVICE Floats<kWidth> load_or_broadcast(ConstView from, int64_t index, int64_t stride) {
  if (stride != 0) return load<kWidth>(from, index);
  const float value = load<1>(from, index)[0];
  Floats<kWidth> packet;
#pragma unroll
  for (int i = 0; i < kWidth; ++i) packet[i] = value;
  return packet;
}

template <int kWidth>
__global__ void __launch_bounds__(kThreads)
    combine_elements(Binary op, const __grid_constant__ Walk walk, int64_t count, ConstView a, ConstView b, View y) {
  const int64_t index = kWidth * begin_each();
  if (index >= count) return;
  const Walk::Offsets at = walk.offsets(index);
  Floats<kWidth> result = load_or_broadcast<kWidth>(a, at.first, walk.first_stride[walk.rank - 1]);
  const Floats<kWidth> other = load_or_broadcast<kWidth>(b, at.second, walk.second_stride[walk.rank - 1]);
#pragma unroll
  for (int i = 0; i < kWidth; ++i) result[i] = evaluate(op, result[i], other[i]);
  store(y, index, result);
}

template <int kWidth>
__global__ void __launch_bounds__(kThreads)
    move_elements(const __grid_constant__ Walk walk, int64_t count, ConstView x, View y) {
  const int64_t index = kWidth * begin_each();
  if (index >= count) return;
  const Walk::Offsets at = walk.offsets(index);
  store(y, at.second, load_or_broadcast<kWidth>(x, at.first, walk.first_stride[walk.rank - 1]));
}

__global__ void __launch_bounds__(kThreads) copy_words(const uint32_t* from, uint32_t* to, int64_t count) {
  const int64_t index = begin_each();
  if (index < count) to[index] = from[index];
}

}  // namespace
}  // namespace plain

// A short copy is all latency, and as a kernel it starts while the one before it drains.
void CudaPlainKernels::copy(void* to, const void* from, size_t bytes) {
  constexpr size_t kShortBytes = 1 << 20;
  const bool in_words = (reinterpret_cast<uintptr_t>(to) | reinterpret_cast<uintptr_t>(from) | bytes) % 4 == 0;
  if (in_words && bytes > 0 && bytes <= kShortBytes) {
    const auto count = static_cast<int64_t>(bytes / 4);
    plain::launch_each(gpu_, plain::copy_words, count, static_cast<const uint32_t*>(from), static_cast<uint32_t*>(to),
                       count);
  } else {
    check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDeviceToDevice, gpu_.stream.for_other_work()), "copy");
  }
}

void CudaPlainKernels::fill(float* y, int64_t count, float value) {
  plain::map(gpu_, plain::Constant{value}, count, y);
}

void CudaPlainKernels::convert(ConstView x, View y, int64_t count) {
  plain::with_floating_type(y, [&](auto* to) {
    const auto from = [&](const auto* typed) { plain::map(gpu_, plain::Identity{}, count, to, typed); };
    switch (x.dtype) {
      case DType::f32: return from(x.as<float>());
      case DType::bf16: return from(x.as<bf16>());
      case DType::f16: return from(x.as<f16>());
      case DType::i32: return from(x.as<int32_t>());
      case DType::u8: return from(x.as<uint8_t>());
    }
  });
}

void CudaPlainKernels::accumulate(ConstView x, View y, int64_t count) {
  plain::with_floating_type(y, [&]<class T>(T* sum) { plain::map(gpu_, plain::Add{}, count, sum, sum, x.as<T>()); });
}

void CudaPlainKernels::affine(const float* x, float* y, int64_t count, float scale, float shift) {
  plain::map(gpu_, plain::Affine{scale, shift}, count, y, x);
}

void CudaPlainKernels::unary(Unary op, const float* x, float* y, int64_t count) {
  plain::map(gpu_, plain::Evaluate{op}, count, y, x);
}

void CudaPlainKernels::unary_backward(Unary op, const float* x, const float* y_grad, float* x_grad, int64_t count) {
  plain::map(gpu_, plain::ChainRule{op}, count, x_grad, x, y_grad);
}

void CudaPlainKernels::binary(Binary op, const Walk& walk, ConstView a, ConstView b, View y) {
  using namespace plain;
  const bool fours = moves_in_fours(walk, walk.first_stride, a) && moves_in_fours(walk, walk.second_stride, b);
  const int64_t count = walk.count();
  launch_each(gpu_, fours ? combine_elements<4> : combine_elements<1>, fours ? count / 4 : count, op, walk, count, a, b,
              y);
}

void CudaPlainKernels::rearrange(const Walk& walk, ConstView x, View y) {
  using namespace plain;
  const bool fours = moves_in_fours(walk, walk.first_stride, x) && moves_in_fours(walk, walk.second_stride, y);
  const int64_t count = walk.count();
  launch_each(gpu_, fours ? move_elements<4> : move_elements<1>, fours ? count / 4 : count, walk, count, x, y);
}

}  // namespace effnet::kernels::cuda
