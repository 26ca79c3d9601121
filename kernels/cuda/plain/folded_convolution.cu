// A full convolution for inference: the plain one with folded weights, then one pass for the bias, skips and
// activation.
#include "effnet/kernels/cuda/plain/each.cuh"
#include "effnet/kernels/cuda/plain/plain.h"

namespace effnet::kernels::cuda {
namespace plain {
namespace {

template <int kWidth>
__global__ void __launch_bounds__(kThreads) finish_convolution(FoldedConvolution::Call call, const float* all_biases) {
  const int64_t index = kWidth * begin_each();
  if (index >= call.window.output().size()) return;
  const auto bias = load<kWidth>(all_biases + index % call.window.out_channels);
  const auto inner = load_or_zero<kWidth>(call.inner_skip, index), outer = load_or_zero<kWidth>(call.outer_skip, index);
  auto values = load<kWidth>(call.y.as<float>() + index);
#pragma unroll
  for (int i = 0; i < kWidth; ++i) values[i] = evaluate(call.activation, values[i] + bias[i] + inner[i]) + outer[i];
  store(call.y.as<float>() + index, values);
}

class KeptConvolution final : public FoldedConvolution {
 public:
  KeptConvolution(Gpu& gpu, CudaPlainKernels& kernels, const FoldedWeight& weights)
      : shelf_(gpu), kernels_(kernels), weight_(keep(weights.weight)), bias_(keep(weights.bias)) {}

  void run(const Call& call) override {
    kernels_.convolve({call.window, call.x.as<float>(), weight_, call.y.as<float>(), Arithmetic::fast});
    const int width = call.window.out_channels % 4 == 0 ? 4 : 1;
    launch_each(shelf_.gpu(), width == 4 ? finish_convolution<4> : finish_convolution<1>,
                call.window.output().size() / width, call, bias_);
  }

 private:
  const float* keep(std::span<const float> values) {
    auto* const kept = shelf_.take<float>(values.size());
    kernels_.copy(kept, values.data(), values.size_bytes());
    return kept;
  }

  Shelf shelf_;
  CudaPlainKernels& kernels_;
  const float *weight_, *bias_;
};

}  // namespace
}  // namespace plain

std::unique_ptr<FoldedConvolution> CudaPlainKernels::pack_convolution(const Window& /*window*/,
                                                                      const FoldedWeight& weights) {
  return std::make_unique<plain::KeptConvolution>(gpu_, *this, weights);
}

}  // namespace effnet::kernels::cuda
