// Lesson 2: a depthwise convolution and a 1 x 1 one, against a full convolution. See docs/lessons/2-depthwise.md.
#include "effnet/apps/lessons/lesson.h"
#include "effnet/layers/modules/convolution.h"

using namespace effnet;
using namespace effnet::lessons;

int main() {
  Lesson lesson("2-depthwise");
  Random random(2);
  constexpr int kSide = 28, kIn = 64, kOut = 64, kSize = 3;
  const Tensor x = Tensor::normal({1, kSide, kSide, kIn}, random);

  // The depthwise filters mix pixels, each within one channel. The pointwise weights mix channels, within one pixel.
  const Tensor filters = Tensor::normal({kSize, kSize, kIn}, random);
  const Tensor pointwise = Tensor::normal({kOut, 1, 1, kIn}, random);
  const Tensor filtered = depthwise_conv2d(x, filters);

  const auto channel = [](const Tensor& tensor, int c) { return slice(tensor, -1, c, c + 1); };
  const Tensor alone = conv2d(channel(x, 5), reshape(channel(filters, 5), {1, kSize, kSize, 1}));
  lesson.check(agree(channel(filtered, 5), alone), "channel 5 of the output depends only on channel 5 of the input");

  // Together they are a full convolution whose weight is a product: full[o][u][v][c] = pointwise[o][c]
  // filters[u][v][c].
  const Tensor full = pointwise * filters;
  lesson.check(agree(conv2d(filtered, pointwise), conv2d(x, full)), "depthwise then 1 x 1 is a full convolution");

  // Every weight is used once for each output pixel, so this is also the count of multiply-adds a pixel.
  // Memory moves the input and the output, in values of 2 bytes on a GPU.
  std::vector<DotPlot::Line> arithmetic, intensities;
  const auto intensity = [&](const char* name, const Tensor& weight, int out) {
    const auto weights = static_cast<double>(weight.size());
    const double per_byte = weights / (2 * (kIn + out));
    arithmetic.push_back(bar(name, weights));
    intensities.push_back(bar(name, per_byte));
    return per_byte;
  };
  const double of_full = intensity("full", full, kOut), of_depthwise = intensity("depthwise", filters, kIn);
  intensity("1 x 1", pointwise, kOut);

  lesson.check(7 * (filters.size() + pointwise.size()) < full.size(),
               "the pair needs under a seventh of the arithmetic");
  lesson.check(of_depthwise * 50 < of_full, "but depthwise does little with each byte, so memory sets its speed");
  return lesson.finish({draw_bars("Arithmetic", "multiply-adds a pixel", arithmetic),
                        draw_bars("Arithmetic for the memory it moves", "multiply-adds a byte", intensities)});
}
