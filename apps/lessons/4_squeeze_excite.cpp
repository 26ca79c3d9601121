// Lesson 4: squeeze-excitation lets the whole image speak to every pixel. See docs/lessons/4-squeeze-excite.md.
#include "effnet/layers/modules/squeeze_excite.h"

#include <algorithm>

#include "effnet/apps/lessons/lesson.h"
#include "effnet/layers/modules/convolution.h"

using namespace effnet;
using namespace effnet::lessons;

namespace {

Tensor gates_by_hand(const Tensor& x, const SqueezeExcite::Weights& w) {
  const Tensor means = mean(x, {{1, 2}});  // squeeze: [batch][channels]
  const Tensor hidden = silu(matmul(means, w.reduce, {.b = true}) + w.reduce_bias);
  return sigmoid(matmul(hidden, w.restore) + w.restore_bias);  // excite
}

// How much say each pixel of the input has in the output's top left pixel: the size of the gradient that it gets.
std::vector<float> say_in_corner(Module& layer, const Tensor& input) {
  const Tensor x = input.clone().set_requires_grad();
  sum(slice(slice(layer(x), 1, 0, 1), 2, 0, 1)).backward();
  return sum(abs(x.grad()), {{3}}).values();
}

int64_t pixels_heard(const std::vector<float>& say) { return std::ssize(say) - std::ranges::count(say, 0.F); }

}  // namespace

int main() {
  Lesson lesson("4-squeeze-excite");
  Random random(4);
  constexpr int kSide = 14, kChannels = 96, kSqueezed = 4;
  SqueezeExcite excite({.channels = kChannels, .squeezed = kSqueezed});
  const Tensor x = Tensor::normal({1, kSide, kSide, kChannels}, random) + Tensor::normal({kChannels}, random, 0.3F);

  const Tensor gates = gates_by_hand(x, excite.weights());
  lesson.check(agree(excite(x), x * gates), "the layer multiplies each channel by one gate");

  const float lowest = -max(-gates).item(), highest = max(gates).item();
  lesson.check(lowest > 0 && highest < 1, "a gate can only turn its channel down");
  lesson.check(agree(excite.gate(permute(x, {0, 2, 1, 3})), gates), "the gates know what is in the image, not where");

  DepthwiseConv2d depthwise({.channels = kChannels, .kernel = 5});
  const std::vector<float> by_filter = say_in_corner(depthwise, x), by_gates = say_in_corner(excite, x);
  lesson.check(pixels_heard(by_filter) == 9 && pixels_heard(by_gates) == kSide * kSide,
               "through the gates, every pixel reaches every other");

  const int64_t dense = excite.weights().reduce.size() + excite.weights().restore.size();
  lesson.check(500 * dense < depthwise.weight().size() * kSide * kSide,
               "the two dense layers run once an image, for under 1/500 of the filter's multiply-adds");

  const char* key = "the size of each pixel's gradient";
  return lesson.finish(
      {draw(report::GridPlot{"What a corner hears through a filter", key, kSide, by_filter, 0.001, 100}),
       draw(report::GridPlot{"What it hears through the gates", key, kSide, by_gates, 0.001, 100})});
}
