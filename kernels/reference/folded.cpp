// The layers of folded.h. Packing just keeps the weights.
#include "effnet/kernels/reference/steps.h"

namespace effnet::kernels::reference {
namespace {

Values add_bias_and_activate(Values values, const FoldedWeight& layer) {
  for (size_t i = 0; i < values.size(); ++i) values[i] = silu(values[i] + layer.bias[i % layer.bias.size()]);
  return values;
}

// Without the bias.
Values pointwise(Extent in, const float* x, const FoldedWeight& layer) {
  return product({.m = static_cast<int>(in.rows()),
                  .n = static_cast<int>(layer.bias.size()),
                  .k = in.channels,
                  .transpose_b = true,
                  .a = x,
                  .b = layer.weight.data()});
}

class Stem : public FoldedStem {
 public:
  explicit Stem(FoldedWeight weights) : weights_(std::move(weights)) {}

  void run(const Window& window, const float* image, View y) override {
    Values raw(window.output().size());
    Plain().convolve({window, image, weights_.weight.data(), raw.data()});
    put(add_bias_and_activate(raw, weights_), y.as<float>());
  }

 private:
  FoldedWeight weights_;
};

class Block : public FoldedBlock {
 public:
  explicit Block(FoldedBlockWeights weights) : weights_(std::move(weights)) {}

  void run(const BlockShape& shape, ConstView input, View y) override {
    const auto* x = input.as<float>();
    const Extent wide = shape.depthwise.output();
    const Values a = shape.expands
                         ? add_bias_and_activate(pointwise(shape.input(), x, weights_.expand), weights_.expand)
                         : Values(x, x + shape.input().size());
    Values d(wide.size());
    Plain().depthwise({shape.depthwise, a.data(), weights_.depthwise.weight.data(), d.data()});
    d = add_bias_and_activate(d, weights_.depthwise);

    Values pooled = mean_over_pixels(wide, d.data()), hidden(wide.samples * shape.squeezed), gate(pooled.size());
    open_gate({.squeezed = shape.squeezed,
               .reduce = {weights_.reduce.weight.data()},
               .reduce_bias = {weights_.reduce.bias.data()},
               .restore = {weights_.restore.weight.data()},
               .restore_bias = {weights_.restore.bias.data()},
               .pooled = pooled.data(),
               .hidden = hidden.data(),
               .gate = gate.data()},
              wide.samples, wide.channels);
    d = tabulate(wide, [&](int64_t i, int n, int c) { return d[i] * gate[n * wide.channels + c]; });

    const Values o = pointwise(wide, d.data(), weights_.project);
    const auto output = [&](int64_t i, int, int c) {
      return o[i] + weights_.project.bias[c] + (shape.has_skip ? x[i] : 0);
    };
    put(tabulate(shape.output(), output), y.as<float>());
  }

 private:
  FoldedBlockWeights weights_;
};

class Head : public FoldedHead {
 public:
  explicit Head(FoldedWeight weights) : weights_(std::move(weights)) {}

  void run(const PointwiseShape& shape, ConstView x, float* pooled) override {
    const Values raw = pointwise({shape.samples, shape.pixels, shape.narrow}, x.as<float>(), weights_);
    put(mean_over_pixels({shape.samples, shape.pixels, shape.wide}, add_bias_and_activate(raw, weights_).data()),
        pooled);
  }

 private:
  FoldedWeight weights_;
};

}  // namespace

std::unique_ptr<FoldedStem> Folded::pack_stem(const Window& /*stem*/, const FoldedWeight& weights) {
  return std::make_unique<Stem>(weights);
}

std::unique_ptr<FoldedBlock> Folded::pack_block(const BlockShape& /*block*/, const FoldedBlockWeights& weights) {
  return std::make_unique<Block>(weights);
}

std::unique_ptr<FoldedHead> Folded::pack_head(const PointwiseShape& /*head*/, const FoldedWeight& weights) {
  return std::make_unique<Head>(weights);
}

}  // namespace effnet::kernels::reference
