// A full convolution for inference. The skips and the activation meet each piece of the result while it is in cache.
#include "effnet/kernels/cpu/simd/activation.h"
#include "effnet/kernels/cpu/simd/folded_matrix.h"
#include "effnet/kernels/cpu/simd/kernels.h"
#include "effnet/kernels/cpu/simd/patches.h"
#include "effnet/kernels/cpu/simd/winograd.h"

HWY_BEFORE_NAMESPACE();
namespace effnet::kernels::cpu::HWY_NAMESPACE {
namespace {

class DirectConvolution : public FoldedConvolution {
 public:
  DirectConvolution(const Window& w, const FoldedWeight& weights, Workspace& workspace)
      : matrix_(weights, patch_size(w), workspace), workspace_(workspace) {}

  void run(const Call& call) override {
    const Window& w = call.window;
    const Output y = rows_of(call.y, w.out_channels);
    const Input outer_skip = rows_of(call.outer_skip, w.out_channels), bias = matrix_.bias();
    const auto gather = [&](Range rows, Output tile) {
      gather_patches(w, call.x.as<float>(), rows, {0, patch_size(w)}, tile);
    };
    const auto finish = [&](int64_t /*chunk*/, Range rows, Range columns) {
      with_activation(call.activation, [&](auto activate) {
        for_each_place(rows, columns, [=](int64_t row, int64_t c, auto lanes) {
          const Vector value = activate(lanes.load(y[row] + c) + lanes.load(bias.data + c));
          lanes.store(outer_skip ? value + lanes.load(outer_skip[row] + c) : value, y[row] + c);
        });
      });
    };
    // The inner skip is the product's addend, because the product asks for that from memory ahead of time.
    TallProduct product{.chunks = row_chunks(w.output().rows(), is_pointwise(w) ? w.out_channels : 0),
                        .a = {call.x.as<float>(), w.channels, 1},
                        .b = matrix_.packed(),
                        .c = y,
                        .addend = rows_of(call.inner_skip, w.out_channels),
                        .epilogue = finish};
    if (!is_pointwise(w)) product.prologue = gather;
    multiply(product, workspace_);
  }

 private:
  FoldedMatrix matrix_;
  Workspace& workspace_;
};

class WinogradConvolution : public FoldedConvolution {
 public:
  WinogradConvolution(const Window& w, const FoldedWeight& weights, Workspace& workspace)
      : bias_(weights.bias.begin(), weights.bias.end()),
        memory_(winograd::Weights::size(w.channels, w.out_channels)),
        weights_(winograd::transform_weights(w, weights.weight.data(), memory_.data(), workspace)),
        workspace_(workspace) {}

  void run(const Call& call) override {
    winograd::convolve({call.window, call.x.as<float>(), weights_, call.y.as<float>(), bias_.data(),
                        call.inner_skip.as<float>(), call.outer_skip.as<float>(), call.activation},
                       workspace_);
  }

 private:
  std::vector<float> bias_;
  AlignedFloats memory_;
  winograd::Weights weights_;
  Workspace& workspace_;
};

}  // namespace

// Winograd's weights are four times as large. The widest layers have so few pixels that one image would wait for them.
std::unique_ptr<FoldedConvolution> Plain::pack_convolution(const Window& window, const FoldedWeight& weights,
                                                           DType /*type*/) {
  const Window& w = window;
  constexpr int64_t kMostFilters = 320 * 320;
  if (winograd::accepts(w) && int64_t{w.channels} * w.out_channels <= kMostFilters) {
    return std::make_unique<WinogradConvolution>(w, weights, workspace_);
  }
  return std::make_unique<DirectConvolution>(w, weights, workspace_);
}

}  // namespace effnet::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
