// Lesson 5: EfficientNet's block from plain ops, against the fused one. See docs/lessons/5-mbconv.md.
#include "effnet/layers/mbconv.h"

#include "effnet/apps/lessons/lesson.h"

using namespace effnet;
using namespace effnet::lessons;

namespace {

constexpr int kNarrow = 24, kWide = 6 * kNarrow;

// The names are those of the library's block, so that its weights load here.
class OwnBlock : public Module {
 public:
  Tensor forward(const Tensor& x) override {
    const Tensor expanded = silu(norm1_(expand_(x)));
    const Tensor filtered = silu(norm2_(depthwise_(expanded)));
    return x + norm3_(project_(excite_(filtered)));  // no SiLU on the narrow side, where it would lose information
  }

 private:
  Child<Conv2d> expand_ = add("conv_pw", Conv2d({.in = kNarrow, .out = kWide}));
  Child<BatchNorm> norm1_ = add("bn1", BatchNorm({.channels = kWide}));
  Child<DepthwiseConv2d> depthwise_ = add("conv_dw", DepthwiseConv2d({.channels = kWide, .kernel = 3}));
  Child<BatchNorm> norm2_ = add("bn2", BatchNorm({.channels = kWide}));
  Child<SqueezeExcite> excite_ = add("se", SqueezeExcite({.channels = kWide, .squeezed = kNarrow / 4}));
  Child<Conv2d> project_ = add("conv_pwl", Conv2d({.in = kWide, .out = kNarrow}));
  Child<BatchNorm> norm3_ = add("bn3", BatchNorm({.channels = kNarrow}));
};

struct Pass {
  Tensor output, input_grad, weight_grads;
  double kept_megabytes;            // for the backward pass
  std::vector<DotPlot::Line> held;  // in memory as each op ends
};

Pass forward_and_backward(Module& block, const Tensor& input, const Tensor& output_grad) {
  const Tensor x = input.clone().set_requires_grad();
  const size_t before = Device::cpu().memory().in_use;
  const auto megabytes = [&] { return 1e-6 * static_cast<double>(Device::cpu().memory().in_use - before); };
  std::vector<DotPlot::Line> held;
  const Tensor y = [&] {
    const Watch ops([&](const TracedOp& op) {
      if (op.output.size() >= x.size()) held.push_back(bar(std::string(op.name), megabytes()));  // not the gates' own
    });
    return block(x);
  }();
  const double kept = megabytes();
  y.backward(output_grad);

  std::vector<Tensor> grads;
  for (const Tensor& parameter : block.parameters()) grads.push_back(reshape(parameter.grad(), {-1}));
  return {y, x.grad(), concatenate(grads, 0), kept, held};
}

}  // namespace

int main() {
  Lesson lesson("5-mbconv");
  MBConv shipped({.in = kNarrow, .out = kNarrow, .expansion = 6, .kernel = 3});
  OwnBlock own;
  own.load_state(shipped.state());
  lesson.check(own.parameter_count() == 10'710, "this block has 10,710 parameters, like B0's third");

  Random random(5);
  const Shape shape{4, 28, 28, kNarrow};
  const Tensor x = Tensor::normal(shape, random), y_grad = Tensor::normal(shape, random);
  const Pass plain = forward_and_backward(own, x, y_grad), fused = forward_and_backward(shipped, x, y_grad);
  lesson.check(agree(plain.output, fused.output), "three lines of plain ops give the fused block's output");
  lesson.check(agree(plain.input_grad, fused.input_grad), "and its input's gradient");
  lesson.check(agree(plain.weight_grads, fused.weight_grads), "and its weights' gradients");

  lesson.check(2 * fused.kept_megabytes < plain.kept_megabytes, "the fused block keeps less than half as much");
  return lesson.finish({draw_bars("Memory in use after each plain op", "MB", plain.held),
                        draw_bars("Kept for the backward pass", "MB",
                                  {bar("plain ops", plain.kept_megabytes), bar("fused", fused.kept_megabytes)})});
}
