// Lesson 3: batch norm, SiLU, and how the norm vanishes at inference. See docs/lessons/3-batch-norm.md.
#include "effnet/layers/modules/batch_norm.h"

#include "effnet/apps/lessons/claims.h"
#include "effnet/layers/modules/convolution.h"

using namespace effnet;
using namespace effnet::lessons;

int main() {
  Claims claims;
  Random random(3);
  constexpr float kEpsilon = 1e-5F;
  const Axes batch_and_pixels{{0, 1, 2}};

  // ---- Training: each channel is brought to mean 0 and variance 1 over the batch. gamma and beta start at 1 and 0.
  Tensor x = (Tensor::normal({8, 6, 6, 4}, random) * 5 + 20).set_requires_grad();
  const Tensor centred = x - mean(x, batch_and_pixels);
  const Tensor by_hand = centred / sqrt(mean(centred * centred, batch_and_pixels) + kEpsilon);

  BatchNorm layer({.channels = 4, .epsilon = kEpsilon});
  const Tensor z = layer(x);
  claims.check(agree(z, by_hand), "batch norm is (x - mean) / sqrt(variance + epsilon)");
  claims.check(agree(layer(x * 100 - 7), z), "so the scale and the bias of the layer before it do not matter");

  // What does not matter gets no gradient. In the kernels, the terms via_variance and via_mean see to this.
  z.backward(Tensor::normal(z.shape(), random) + 1);
  const float whole = norm(x.grad());
  claims.check(norm(sum(x.grad(), batch_and_pixels)) < 1e-3F * whole, "x's gradient would not shift a channel");
  claims.check(norm(sum(x.grad() * z, batch_and_pixels)) < 1e-3F * whole, "nor stretch it");

  // ---- Inference: the running statistics make the norm a fixed scale and shift, which join the convolution's weights.
  layer.eval();
  const Tensor image = Tensor::normal({1, 6, 6, 3}, random), weight = Tensor::normal({4, 3, 3, 3}, random);
  const Tensor scale = layer.gamma() / sqrt(layer.running_variance() + kEpsilon);
  const Tensor shift = layer.beta() - layer.running_mean() * scale;
  const Tensor folded = conv2d(image, weight * reshape(scale, {4, 1, 1, 1})) + shift;
  claims.check(agree(folded, layer(conv2d(image, weight))), "at inference the norm folds into the convolution");

  // ---- SiLU is a smooth ReLU: x sigmoid(x).
  const std::vector<float> points{-6, -3, -1.278F, -0.5F, 0, 1, 6};
  Tensor at = Tensor::from({7}, points).set_requires_grad();
  const Tensor activated = silu(at);
  sum(activated).backward();
  const std::vector<float> value = activated.values(), slope = at.grad().values();
  for (size_t i = 0; i < points.size(); ++i) {
    std::printf("  x %6.3f   SiLU %6.3f   slope %6.3f\n", points[i], value[i], slope[i]);
  }
  claims.check(agree(activated, at * sigmoid(at)), "SiLU is x sigmoid(x)");
  claims.check(slope[3] > 0.2F, "unlike ReLU, it passes a gradient below 0");
  claims.check(std::abs(slope[2]) < 1e-3F && value[2] < value[1], "it dips to its least value at -1.278");
  return claims.exit_status();
}
