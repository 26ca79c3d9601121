// Lesson 4: squeeze-excitation lets the whole image speak to every pixel. See docs/lessons/4-squeeze-excite.md.
#include "effnet/layers/modules/squeeze_excite.h"

#include "effnet/apps/lessons/claims.h"
#include "effnet/layers/modules/convolution.h"

using namespace effnet;
using namespace effnet::lessons;

namespace {

Tensor gates_by_hand(const Tensor& x, const SqueezeExcite::Weights& w) {
  const Tensor means = mean(x, {{1, 2}});  // squeeze: [batch][channels]
  const Tensor hidden = silu(matmul(means, w.reduce, {.b = true}) + w.reduce_bias);
  return sigmoid(matmul(hidden, w.restore) + w.restore_bias);  // excite
}

// How many pixels of the input have a say in the output's top left pixel: those that get a gradient from it.
int pixels_heard(Module& layer, const Tensor& input) {
  const Tensor x = input.clone().set_requires_grad();
  sum(slice(slice(layer(x), 1, 0, 1), 2, 0, 1)).backward();
  int count = 0;
  for (const float say : sum(abs(x.grad()), {{3}}).values()) count += say > 0 ? 1 : 0;
  return count;
}

}  // namespace

int main() {
  Claims claims;
  Random random(4);
  constexpr int kSide = 14, kChannels = 96, kSqueezed = 4;
  SqueezeExcite excite({.channels = kChannels, .squeezed = kSqueezed});
  const Tensor x = Tensor::normal({1, kSide, kSide, kChannels}, random) + Tensor::normal({kChannels}, random, 0.3F);

  const Tensor gates = gates_by_hand(x, excite.weights());
  claims.check(agree(excite(x), x * gates), "the layer multiplies each channel by one gate");

  const float lowest = -max(-gates).item(), highest = max(gates).item();
  std::printf("  the gates go from %.2f to %.2f\n", lowest, highest);
  claims.check(lowest > 0 && highest < 1, "a gate can only turn its channel down");
  claims.check(agree(excite.gate(permute(x, {0, 2, 1, 3})), gates), "the gates know what is in the image, not where");

  DepthwiseConv2d depthwise({.channels = kChannels, .kernel = 5});
  const int by_filter = pixels_heard(depthwise, x), by_gates = pixels_heard(excite, x);
  std::printf("  the corner hears %d pixels through a 5 x 5 filter, and %d through the gates\n", by_filter, by_gates);
  claims.check(by_filter == 9 && by_gates == kSide * kSide, "through the gates, every pixel reaches every other");

  const int64_t dense = excite.weights().reduce.size() + excite.weights().restore.size();
  claims.check(500 * dense < depthwise.weight().size() * kSide * kSide,
               "the two dense layers run once an image, for under 1/500 of the filter's multiply-adds");
  return claims.exit_status();
}
