// The passes of fused.h, each with its backward pass beside it.
#include "effnet/kernels/reference/steps.h"

namespace effnet::kernels::reference {
namespace {

Extent wide_side(const PointwiseShape& shape) { return {shape.samples, shape.pixels, shape.wide}; }
Extent narrow_side(const PointwiseShape& shape) { return {shape.samples, shape.pixels, shape.narrow}; }

// SiLU(z(x)), or x without a norm.
Values normed_and_activated(Activation activation, const Norm& norm, Extent extent, ConstView x) {
  if (!norm) return {x.as<float>(), x.as<float>() + extent.size()};
  return activated(activation, normalised(norm, extent, x.as<float>()));
}

// SiLU'(z(x))
Values slopes(Activation activation, const Norm& norm, Extent extent, ConstView x) {
  Values values = normalised(norm, extent, x.as<float>());
  for (float& z : values) z = slope(activation, z);
  return values;
}

// The gradient of z(D), by both of its ways to the loss: see formulas/excite.h.
Values both_ways(Extent extent, ConstView g, const Values& d_slopes, const float* gate, const float* squeeze_grad) {
  Values z_grad = times_channels(extent, g.as<float>(), gate);
  if (squeeze_grad == nullptr) return z_grad;
  const Values via_squeeze = times_channels(extent, d_slopes.data(), squeeze_grad);
  for (int64_t i = 0; i < extent.size(); ++i) z_grad[i] += via_squeeze[i];
  return z_grad;
}

Values column_sums(const Values& x, int rows, int columns) {
  Values sums(columns);
  Plain().reduce({Reduction::sum, 1, rows, columns, {x.data()}, sums.data()});
  return sums;
}

// Adds to the four parameters' gradients, and returns the gradient of excite.pooled.
Values excite_backward(const Excite& excite, Activation activation, int samples, int channels,
                       const Values& gate_grad) {
  const int squeezed = excite.squeezed;
  Values logit_grad(gate_grad.size()), hidden(int64_t{samples} * squeezed);
  for (size_t i = 0; i < logit_grad.size(); ++i) logit_grad[i] = gate_grad[i] * excite.gate[i] * (1 - excite.gate[i]);
  for (size_t i = 0; i < hidden.size(); ++i) hidden[i] = evaluate(activation, excite.hidden[i]);
  Values hidden_grad = a_times_bt(logit_grad.data(), excite.restore.value, samples, squeezed, channels);
  for (size_t i = 0; i < hidden_grad.size(); ++i) hidden_grad[i] *= slope(activation, excite.hidden[i]);

  add_to_gradient(at_times_b(hidden.data(), logit_grad.data(), squeezed, channels, samples), excite.restore.grad);
  add_to_gradient(column_sums(logit_grad, samples, channels), excite.restore_bias.grad);
  add_to_gradient(at_times_b(hidden_grad.data(), excite.pooled, squeezed, channels, samples), excite.reduce.grad);
  add_to_gradient(column_sums(hidden_grad, samples, squeezed), excite.reduce_bias.grad);
  return a_times_b(hidden_grad.data(), excite.reduce.value, samples, channels, squeezed);
}

}  // namespace

void Fused::stem_forward(const StemForward& pass) {
  Plain().convolve({pass.window, {pass.image}, {pass.weight.value}, pass.e});
  settle(pass.e_norm, pass.window.output(), pass.e.as<float>());
}

void Fused::stem_backward(const StemBackward& pass) {
  const Window& window = pass.window;
  const Values e_grad = raw_gradient(pass.e_norm, window.output(), pass.e.as<float>(), pass.normed_e_grad.as<float>());
  Values weight_grad(window.out_channels * window.taps() * window.channels);
  Plain().convolve_backward({window, {pass.image}, {pass.weight.value}, {e_grad.data()}, {}, weight_grad.data()});
  add_to_gradient(weight_grad, pass.weight.grad);
}

void Fused::expand_forward(const ExpandForward& pass) {
  const int rows = static_cast<int>(pass.shape.rows()), narrow = pass.shape.narrow, wide = pass.shape.wide;
  put(a_times_bt(pass.x.as<float>(), pass.weight.value, rows, wide, narrow), pass.e.as<float>());
  settle(pass.e_norm, wide_side(pass.shape), pass.e.as<float>());
}

void Fused::expand_backward(const ExpandBackward& pass) {
  const int rows = static_cast<int>(pass.shape.rows()), narrow = pass.shape.narrow, wide = pass.shape.wide;
  const Values e_grad =
      raw_gradient(pass.e_norm, wide_side(pass.shape), pass.e.as<float>(), pass.normed_e_grad.as<float>());
  add_to_gradient(at_times_b(e_grad.data(), pass.x.as<float>(), wide, narrow, rows), pass.weight.grad);
  if (!pass.x_grad) return;
  put(a_times_b(e_grad.data(), pass.weight.value, rows, narrow, wide), pass.x_grad.as<float>());
  if (pass.skipped) Plain().accumulate(pass.skipped, pass.x_grad, narrow_side(pass.shape).size());
}

void Fused::depthwise_forward(const DepthwiseForward& pass) {
  const Values a = normed_and_activated(pass.activation, pass.e_norm, pass.window.input(), pass.e);
  Plain().depthwise({pass.window, {a.data()}, {pass.weight.value}, pass.d});
  if (pass.d_norm) settle(pass.d_norm, pass.window.output(), pass.d.as<float>());
}

void Fused::depthwise_backward(const DepthwiseBackward& pass) {
  const Extent in = pass.window.input(), out = pass.window.output();
  Values d_grad(pass.g.as<float>(), pass.g.as<float>() + out.size());
  if (pass.d_norm) {
    const Values z_grad =
        both_ways(out, pass.g, slopes(pass.activation, pass.d_norm, out, pass.d), pass.gate, pass.squeeze_grad);
    d_grad = raw_gradient(pass.d_norm, out, pass.d.as<float>(), z_grad.data());
  }
  const Values a = normed_and_activated(pass.activation, pass.e_norm, in, pass.e);
  auto* normed_e_grad = pass.normed_e_grad.as<float>();
  Values weight_grad(pass.window.taps() * in.channels);
  Plain().depthwise_backward(
      {pass.window, {a.data()}, {pass.weight.value}, {d_grad.data()}, {normed_e_grad}, weight_grad.data()});
  add_to_gradient(weight_grad, pass.weight.grad);
  if (!pass.e_norm) return;
  const Values slope = slopes(pass.activation, pass.e_norm, in, pass.e);
  for (int64_t i = 0; i < in.size(); ++i) normed_e_grad[i] *= slope[i];
  settle_gradient(pass.e_norm, in, pass.e.as<float>(), normed_e_grad);
}

void Fused::squeeze_forward(const ProjectForward& pass) {
  const Extent extent = wide_side(pass.shape);
  put(mean_over_pixels(extent, normed_and_activated(pass.activation, pass.d_norm, extent, pass.d).data()),
      pass.excite.pooled);
  open_gate(pass.excite, pass.activation, extent.samples, extent.channels);
}

void Fused::project_forward(const ProjectForward& pass) {
  const int rows = static_cast<int>(pass.shape.rows()), narrow = pass.shape.narrow, wide = pass.shape.wide;
  const Extent extent = wide_side(pass.shape);
  const Values gated = times_channels(extent, normed_and_activated(pass.activation, pass.d_norm, extent, pass.d).data(),
                                      pass.excite.gate);
  put(a_times_bt(gated.data(), pass.weight.value, rows, narrow, wide), pass.o.as<float>());
  settle(pass.o_norm, narrow_side(pass.shape), pass.o.as<float>());
}

void Fused::project_backward(const ProjectBackward& pass) {
  const int rows = static_cast<int>(pass.shape.rows()), narrow = pass.shape.narrow, wide = pass.shape.wide;
  const Extent extent = wide_side(pass.shape);
  const Values a = normed_and_activated(pass.activation, pass.d_norm, extent, pass.d),
               slope = slopes(pass.activation, pass.d_norm, extent, pass.d);
  const Values gated = times_channels(extent, a.data(), pass.excite.gate);
  add_to_gradient(at_times_b(pass.o_grad.as<float>(), gated.data(), narrow, wide, rows), pass.weight.grad);

  const Values a_grad = a_times_b(pass.o_grad.as<float>(), pass.weight.value, rows, wide, narrow);
  Values shares(extent.size()), gate_grad(int64_t{extent.samples} * wide);
  for (int64_t i = 0; i < extent.size(); ++i) {
    pass.g.as<float>()[i] = a_grad[i] * slope[i];
    shares[i] = a_grad[i] * a[i];
  }
  if (pass.excite.squeezed > 0) {
    Plain().reduce({Reduction::sum, extent.samples, extent.pixels, wide, {shares.data()}, gate_grad.data()});
    Values pooled_grad = excite_backward(pass.excite, pass.activation, extent.samples, wide, gate_grad);
    for (float& grad : pooled_grad) grad /= static_cast<float>(extent.pixels);
    put(pooled_grad, pass.squeeze_grad);
  }

  const Values z_grad = both_ways(extent, pass.g, slope, pass.excite.gate, pass.squeeze_grad);
  settle_gradient(pass.d_norm, extent, pass.d.as<float>(), z_grad.data());
}

void Fused::output_forward(const OutputForward& pass) {
  const Values z = kept(pass.extent, normalised(pass.o_norm, pass.extent, pass.o.as<float>()).data(), pass.keep);
  for (size_t i = 0; i < z.size(); ++i) pass.y.as<float>()[i] = z[i] + (pass.x ? pass.x.as<float>()[i] : 0);
}

void Fused::output_backward(const OutputBackward& pass) {
  const Values g = kept(pass.extent, pass.y_grad.as<float>(), pass.keep);
  Plain().batch_norm_backward(pass.extent, pass.o_norm, pass.o.as<float>(), g.data(), pass.o_grad.as<float>());
}

void Fused::head_pool_forward(const HeadPoolForward& pass) {
  put(mean_over_pixels(pass.extent, normed_and_activated(pass.activation, pass.e_norm, pass.extent, pass.e).data()),
      pass.pooled);
}

void Fused::head_pool_backward(const HeadPoolBackward& pass) {
  Values z_grad =
      times_channels(pass.extent, slopes(pass.activation, pass.e_norm, pass.extent, pass.e).data(), pass.pooled_grad);
  for (float& grad : z_grad) grad /= static_cast<float>(pass.extent.pixels);
  put(z_grad, pass.normed_e_grad.as<float>());
  settle_gradient(pass.e_norm, pass.extent, pass.e.as<float>(), z_grad.data());
}

}  // namespace effnet::kernels::reference
