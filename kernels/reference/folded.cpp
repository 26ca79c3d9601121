// The layers of folded.h. Packing just keeps the weights.
#include "effnet/kernels/reference/steps.h"

namespace effnet::kernels::reference {
namespace {

Values add_bias_and_activate(Values values, const KeptWeight& layer, Activation activation) {
  for (size_t i = 0; i < values.size(); ++i) values[i] += layer.bias[i % layer.bias.size()];
  return activated(activation, values);
}

// Without the bias.
Values pointwise(Extent in, const float* x, const KeptWeight& layer) {
  return a_times_bt(x, layer.weight.data(), static_cast<int>(in.rows()), std::ssize(layer.bias), in.channels);
}

class Stem : public FoldedStem {
 public:
  Stem(const FoldedWeight& weights, Activation activation) : weights_(weights), activation_(activation) {}

  void run(const Window& window, const float* image, View y) override {
    Values raw(window.output().size());
    Plain().convolve({window, {image}, {weights_.weight.data()}, {raw.data()}});
    put(add_bias_and_activate(raw, weights_, activation_), y.as<float>());
  }

 private:
  KeptWeight weights_;
  Activation activation_;
};

class Block : public FoldedBlock {
 public:
  explicit Block(const FoldedBlockWeights& weights)
      : expand_(weights.expand),
        depthwise_(weights.depthwise),
        reduce_(weights.reduce),
        restore_(weights.restore),
        project_(weights.project) {}

  void run(const BlockShape& shape, ConstView input, View y) override {
    const auto* x = input.as<float>();
    const Extent wide = shape.depthwise.output();
    const Values a = shape.expands
                         ? add_bias_and_activate(pointwise(shape.input(), x, expand_), expand_, shape.activation)
                         : Values(x, x + shape.input().size());
    Values d(wide.size());
    Plain().depthwise({shape.depthwise, {a.data()}, {depthwise_.weight.data()}, {d.data()}});
    d = add_bias_and_activate(d, depthwise_, shape.activation);

    if (shape.squeezed > 0) d = excited(shape, d);
    const Values o = pointwise(wide, d.data(), project_);
    for (size_t i = 0; i < o.size(); ++i) {
      y.as<float>()[i] = o[i] + project_.bias[i % shape.out_channels] + (shape.has_skip ? x[i] : 0);
    }
  }

 private:
  Values excited(const BlockShape& shape, const Values& d) const {
    const Extent wide = shape.depthwise.output();
    Values pooled = mean_over_pixels(wide, d.data()), hidden(wide.samples * shape.squeezed), gate(pooled.size());
    open_gate({.squeezed = shape.squeezed,
               .reduce = {reduce_.weight.data()},
               .reduce_bias = {reduce_.bias.data()},
               .restore = {restore_.weight.data()},
               .restore_bias = {restore_.bias.data()},
               .pooled = pooled.data(),
               .hidden = hidden.data(),
               .gate = gate.data()},
              shape.activation, wide.samples, wide.channels);
    return times_channels(wide, d.data(), gate.data());
  }

  KeptWeight expand_, depthwise_, reduce_, restore_, project_;
};

class Head : public FoldedHead {
 public:
  Head(const FoldedWeight& weights, Activation activation) : weights_(weights), activation_(activation) {}

  void run(const PointwiseShape& shape, ConstView x, float* pooled) override {
    const Values raw = pointwise({shape.samples, shape.pixels, shape.narrow}, x.as<float>(), weights_);
    put(mean_over_pixels({shape.samples, shape.pixels, shape.wide},
                         add_bias_and_activate(raw, weights_, activation_).data()),
        pooled);
  }

 private:
  KeptWeight weights_;
  Activation activation_;
};

}  // namespace

std::unique_ptr<FoldedStem> Folded::pack_stem(const Window& /*stem*/, const FoldedWeight& weights,
                                              Activation activation) {
  return std::make_unique<Stem>(weights, activation);
}

std::unique_ptr<FoldedBlock> Folded::pack_block(const BlockShape& /*block*/, const FoldedBlockWeights& weights) {
  return std::make_unique<Block>(weights);
}

std::unique_ptr<FoldedHead> Folded::pack_head(const PointwiseShape& /*head*/, const FoldedWeight& weights,
                                              Activation activation) {
  return std::make_unique<Head>(weights, activation);
}

}  // namespace effnet::kernels::reference
