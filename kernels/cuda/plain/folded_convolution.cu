// A full convolution for inference: the plain one with folded weights, then one pass for the bias, skips and
// activation.
#include "effnet/kernels/cuda/plain/plain.h"
#include "effnet/kernels/cuda/plain/views.cuh"

namespace effnet::kernels::cuda {
namespace plain {
namespace {

template <int kWidth>
__global__ void __launch_bounds__(kThreads) finish_convolution(FoldedConvolution::Call call, const float* all_biases) {
  const int64_t index = kWidth * begin_each();
  if (index >= call.window.output().size()) return;
  const auto raw = fetch<kWidth>({call.y.data, call.y.dtype}, index), inner = fetch<kWidth>(call.inner_skip, index),
             outer = fetch<kWidth>(call.outer_skip, index);
  const Floats<kWidth> bias = load<kWidth>(all_biases + index % call.window.out_channels);
  const Floats<kWidth> product = raw.values(), skip = inner.values();
  Floats<kWidth> y = outer.values();
#pragma unroll
  for (int i = 0; i < kWidth; ++i) y[i] += evaluate(call.activation, product[i] + bias[i] + skip[i]);
  store(call.y, index, y);
}

class KeptConvolution final : public FoldedConvolution {
 public:
  KeptConvolution(Gpu& gpu, CudaPlainKernels& kernels, const FoldedWeight& weights, DType type)
      : shelf_(gpu), kernels_(kernels), weight_(keep(weights.weight, type)), bias_(keep(weights.bias, DType::f32)) {}

  void run(const Call& call) override {
    const Window& w = call.window;
    kernels_.convolve({w, call.x, weight_, call.y, Arithmetic::fast});
    launch_by_channels(shelf_.gpu(), w.out_channels, finish_convolution<4>, finish_convolution<1>, w.output().size(),
                       call, bias_.as<float>());
  }

 private:
  // Unlike convert(), rearrange() takes any alignment.
  ConstView keep(std::span<const float> values, DType type) {
    const View kept{shelf_.take<char>(values.size() * size_of(type)), type};
    kernels_.rearrange({1, {std::ssize(values)}, {1}, {1}}, {values.data()}, kept);
    return kept;
  }

  Shelf shelf_;
  CudaPlainKernels& kernels_;
  ConstView weight_, bias_;
};

}  // namespace
}  // namespace plain

std::unique_ptr<FoldedConvolution> CudaPlainKernels::pack_convolution(const Window& /*window*/,
                                                                      const FoldedWeight& weights, DType type) {
  return std::make_unique<plain::KeptConvolution>(gpu_, *this, weights, type);
}

}  // namespace effnet::kernels::cuda
