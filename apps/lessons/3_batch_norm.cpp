// Lesson 3: batch norm, SiLU, and how the norm vanishes at inference. See docs/lessons/3-batch-norm.md.
#include "effnet/layers/modules/batch_norm.h"

#include "effnet/apps/lessons/lesson.h"
#include "effnet/layers/modules/convolution.h"

using namespace effnet;
using namespace effnet::lessons;

namespace {

// The share of one channel's values in each half of a unit, from -8 to 16.
Series histogram(const char* name, const Tensor& x, int channel) {
  Series shares{.name = name};
  for (int bin = -16; bin <= 32; ++bin) shares.points.push_back({bin / 2.0, 0});
  const std::vector<float> values = slice(x, -1, channel, channel + 1).values();
  for (const float value : values) {
    const auto bin = static_cast<size_t>(std::lround(2 * value) + 16);
    if (bin < shares.points.size()) shares.points[bin].y += 1.0 / values.size();
  }
  return shares;
}

}  // namespace

int main() {
  Lesson lesson("3-batch-norm");
  Random random(3);
  constexpr float kEpsilon = 1e-5F;
  const Axes batch_and_pixels{{0, 1, 2}};

  // ---- Training: each channel is brought to mean 0 and variance 1 over the batch. gamma and beta start at 1 and 0.
  const Tensor means = Tensor::from({4}, {7, -4, 20, 0}), deviations = Tensor::from({4}, {3, 0.5F, 5, 1});
  Tensor x = (Tensor::normal({32, 12, 12, 4}, random) * deviations + means).set_requires_grad();
  const Tensor centred = x - mean(x, batch_and_pixels);
  const Tensor by_hand = centred / sqrt(mean(centred * centred, batch_and_pixels) + kEpsilon);

  BatchNorm layer({.channels = 4, .epsilon = kEpsilon});
  const Tensor z = layer(x);
  lesson.check(agree(z, by_hand), "batch norm is (x - mean) / sqrt(variance + epsilon)");
  lesson.check(agree(layer(x * 100 - 7), z), "so the scale and the bias of the layer before it do not matter");

  // What does not matter gets no gradient. In the kernels, the terms via_variance and via_mean see to this.
  z.backward(Tensor::normal(z.shape(), random) + 1);
  const float whole = norm(x.grad());
  lesson.check(norm(sum(x.grad(), batch_and_pixels)) < 1e-3F * whole, "x's gradient would not shift a channel");
  lesson.check(norm(sum(x.grad() * z, batch_and_pixels)) < 1e-3F * whole, "nor stretch it");

  // ---- Inference: the running statistics make the norm a fixed scale and shift, which join the convolution's weights.
  layer.eval();
  const Tensor image = Tensor::normal({1, 6, 6, 3}, random), weight = Tensor::normal({4, 3, 3, 3}, random);
  const Tensor scale = layer.gamma() / sqrt(layer.running_variance() + kEpsilon);
  const Tensor shift = layer.beta() - layer.running_mean() * scale;
  const Tensor folded = conv2d(image, weight * reshape(scale, {4, 1, 1, 1})) + shift;
  lesson.check(agree(folded, layer(conv2d(image, weight))), "at inference the norm folds into the convolution");

  // ---- SiLU is a smooth ReLU: x sigmoid(x).
  Tensor at = evenly(-5, 3, 161).set_requires_grad();
  sum(silu(at)).backward();
  lesson.check(agree(silu(at), at * sigmoid(at)), "SiLU is x sigmoid(x)");
  const auto slope_at = [](float point) {
    Tensor one = Tensor::full({1}, point).set_requires_grad();
    silu(one).backward();
    return one.grad().item();
  };
  lesson.check(slope_at(-0.5F) > 0.2F, "unlike ReLU, it passes a gradient below 0");
  lesson.check(slope_at(-1.28F) < 0 && slope_at(-1.277F) > 0, "it dips to its least value at -1.278");

  const Axis share{.title = "share of the values", .unit = Axis::percent};
  return lesson.finish(
      {draw(LinePlot{"Two channels, before and after the norm",
                     {.title = "value", .low = -8, .high = 16},
                     share,
                     {histogram("one, before", x, 0), histogram("another, before", x, 1), histogram("one, after", z, 0),
                      histogram("another, after", z, 1)}}),
       draw(LinePlot{"SiLU is a smooth ReLU",
                     {.title = "x", .low = -5, .high = 3},
                     {},
                     {curve("SiLU", at, silu(at)), curve("its slope", at, at.grad()), curve("ReLU", at, relu(at))}})});
}
