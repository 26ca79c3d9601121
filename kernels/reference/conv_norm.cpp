// What ConvNorm fuses, spelled out with the other plain kernels.
#include "effnet/kernels/reference/steps.h"

namespace effnet::kernels::reference {
namespace {

// A skip that is null adds nothing.
Values plus(Values values, ConstView skip) {
  for (size_t i = 0; skip && i < values.size(); ++i) values[i] += skip.as<float>()[i];
  return values;
}

class KeptConvolution : public FoldedConvolution {
 public:
  explicit KeptConvolution(const FoldedWeight& weights) : weights_(weights) {}

  void run(const Call& call) override {
    Values z(call.window.output().size());
    Plain().convolve({call.window, call.x, {weights_.weight.data()}, {z.data()}});
    for (size_t i = 0; i < z.size(); ++i) z[i] += weights_.bias[i % call.window.out_channels];
    put(plus(activated(call.activation, plus(z, call.inner_skip)), call.outer_skip), call.y.as<float>());
  }

 private:
  KeptWeight weights_;
};

}  // namespace

void Plain::norm_activate(const NormActivate& args) {
  if (!args.is_settled) settle(args.norm, args.extent, args.x.as<float>());
  const Values sum = plus(normalised(args.norm, args.extent, args.x.as<float>()), args.inner_skip);
  put(plus(kept(args.extent, activated(args.activation, sum).data(), args.keep), args.outer_skip), args.y.as<float>());
}

void Plain::norm_activate_backward(const NormActivateBackward& args) {
  const Values sum = plus(normalised(args.norm, args.extent, args.x.as<float>()), args.inner_skip);
  Values g = kept(args.extent, args.y_grad.as<float>(), args.keep);
  for (size_t i = 0; i < g.size(); ++i) g[i] *= slope(args.activation, sum[i]);
  if (args.inner_skip_grad) put(g, args.inner_skip_grad.as<float>());
  Plain::batch_norm_backward(args.extent, args.norm, args.x.as<float>(), g.data(), args.x_grad.as<float>());
}

std::unique_ptr<FoldedConvolution> Plain::pack_convolution(const Window& /*window*/, const FoldedWeight& weights,
                                                           DType /*type*/) {
  return std::make_unique<KeptConvolution>(weights);
}

}  // namespace effnet::kernels::reference
