// The passes of fused.h, each with its backward pass beside it.
#include "effnet/kernels/reference/steps.h"

namespace effnet::kernels::reference {
namespace {

Extent wide_side(const PointwiseShape& shape) { return {shape.samples, shape.pixels, shape.wide}; }
Extent narrow_side(const PointwiseShape& shape) { return {shape.samples, shape.pixels, shape.narrow}; }

// SiLU(z(x)), or x without a norm.
Values activated(const Norm& norm, Extent extent, ConstView x) {
  if (!norm) return {x.as<float>(), x.as<float>() + extent.size()};
  Values values = normalised(norm, extent, x.as<float>());
  for (float& z : values) z = silu(z);
  return values;
}

// SiLU'(z(x))
Values slopes(const Norm& norm, Extent extent, ConstView x) {
  Values values = normalised(norm, extent, x.as<float>());
  for (float& z : values) z = silu_slope(z);
  return values;
}

// What the projection reads: SiLU(z(D)) gate.
template <class Pass>
Values gated(const Pass& pass) {
  const Values a = activated(pass.d_norm, wide_side(pass.shape), pass.d);
  return tabulate(wide_side(pass.shape),
                  [&](int64_t i, int n, int c) { return a[i] * pass.excite.gate[n * pass.shape.wide + c]; });
}

// The gradient of z(D), by both of its ways to the loss: see formulas/excite.h.
Values both_ways(const Norm& d_norm, Extent extent, ConstView d, ConstView g, const float* gate,
                 const float* squeeze_grad) {
  const Values slope = slopes(d_norm, extent, d);
  return tabulate(extent, [&](int64_t i, int n, int c) {
    return gate[n * extent.channels + c] * g.as<float>()[i] + squeeze_grad[n * extent.channels + c] * slope[i];
  });
}

Values column_sums(const Values& x, int rows, int columns) {
  Values sums(columns);
  Plain().reduce({Reduction::sum, 1, rows, columns, x.data(), sums.data()});
  return sums;
}

// Adds to the four parameters' gradients, and returns the gradient of excite.pooled.
Values excite_backward(const Excite& excite, int samples, int channels, const Values& gate_grad) {
  const int squeezed = excite.squeezed;
  const Values logit_grad = tabulate({samples, 1, channels}, [&](int64_t i, int, int) {
    return gate_grad[i] * excite.gate[i] * (1 - excite.gate[i]);
  });
  const Values hidden = tabulate({samples, 1, squeezed}, [&](int64_t i, int, int) { return silu(excite.hidden[i]); });
  Values hidden_grad = product({.m = samples,
                                .n = squeezed,
                                .k = channels,
                                .transpose_b = true,
                                .a = logit_grad.data(),
                                .b = excite.restore.value});
  for (size_t i = 0; i < hidden_grad.size(); ++i) hidden_grad[i] *= silu_slope(excite.hidden[i]);

  const auto outer_sum = [&](const float* narrow, const float* wide) {
    return product({.m = squeezed, .n = channels, .k = samples, .transpose_a = true, .a = narrow, .b = wide});
  };
  add_to_gradient(outer_sum(hidden.data(), logit_grad.data()), excite.restore.grad);
  add_to_gradient(column_sums(logit_grad, samples, channels), excite.restore_bias.grad);
  add_to_gradient(outer_sum(hidden_grad.data(), excite.pooled), excite.reduce.grad);
  add_to_gradient(column_sums(hidden_grad, samples, squeezed), excite.reduce_bias.grad);
  return product({.m = samples, .n = channels, .k = squeezed, .a = hidden_grad.data(), .b = excite.reduce.value});
}

}  // namespace

void Fused::stem_forward(const StemForward& pass) {
  Plain().convolve({pass.window, pass.image, pass.weight.value, pass.e.as<float>()});
  settle(pass.e_norm, pass.window.output(), pass.e.as<float>());
}

void Fused::stem_backward(const StemBackward& pass) {
  const Window& window = pass.window;
  const Values e_grad = raw_gradient(pass.e_norm, window.output(), pass.e.as<float>(), pass.normed_e_grad.as<float>());
  Values weight_grad(window.out_channels * window.taps() * window.channels);
  Plain().convolve_backward({window, pass.image, pass.weight.value, e_grad.data(), nullptr, weight_grad.data()});
  add_to_gradient(weight_grad, pass.weight.grad);
}

void Fused::expand_forward(const ExpandForward& pass) {
  const int rows = static_cast<int>(pass.shape.rows()), narrow = pass.shape.narrow, wide = pass.shape.wide;
  put(product(
          {.m = rows, .n = wide, .k = narrow, .transpose_b = true, .a = pass.x.as<float>(), .b = pass.weight.value}),
      pass.e.as<float>());
  settle(pass.e_norm, wide_side(pass.shape), pass.e.as<float>());
}

void Fused::expand_backward(const ExpandBackward& pass) {
  const int rows = static_cast<int>(pass.shape.rows()), narrow = pass.shape.narrow, wide = pass.shape.wide;
  const Values e_grad =
      raw_gradient(pass.e_norm, wide_side(pass.shape), pass.e.as<float>(), pass.normed_e_grad.as<float>());
  add_to_gradient(
      product({.m = wide, .n = narrow, .k = rows, .transpose_a = true, .a = e_grad.data(), .b = pass.x.as<float>()}),
      pass.weight.grad);
  if (!pass.x_grad) return;
  put(product({.m = rows, .n = narrow, .k = wide, .a = e_grad.data(), .b = pass.weight.value}),
      pass.x_grad.as<float>());
  if (pass.skipped) Plain().accumulate(pass.skipped, pass.x_grad, narrow_side(pass.shape).size());
}

void Fused::depthwise_forward(const DepthwiseForward& pass) {
  const Values a = activated(pass.e_norm, pass.window.input(), pass.e);
  Plain().depthwise({pass.window, a.data(), pass.weight.value, pass.d.as<float>()});
  if (pass.d_norm) settle(pass.d_norm, pass.window.output(), pass.d.as<float>());
}

void Fused::depthwise_backward(const DepthwiseBackward& pass) {
  const Extent in = pass.window.input(), out = pass.window.output();
  Values d_grad(pass.g.as<float>(), pass.g.as<float>() + out.size());
  if (pass.d_norm) {
    const Values z_grad = both_ways(pass.d_norm, out, pass.d, pass.g, pass.gate, pass.squeeze_grad);
    d_grad = raw_gradient(pass.d_norm, out, pass.d.as<float>(), z_grad.data());
  }
  const Values a = activated(pass.e_norm, in, pass.e);
  auto* normed_e_grad = pass.normed_e_grad.as<float>();
  Values weight_grad(pass.window.taps() * in.channels);
  Plain().depthwise_backward(
      {pass.window, a.data(), pass.weight.value, d_grad.data(), normed_e_grad, weight_grad.data()});
  add_to_gradient(weight_grad, pass.weight.grad);
  if (!pass.e_norm) return;
  const Values slope = slopes(pass.e_norm, in, pass.e);
  for (int64_t i = 0; i < in.size(); ++i) normed_e_grad[i] *= slope[i];
  settle_gradient(pass.e_norm, in, pass.e.as<float>(), normed_e_grad);
}

void Fused::squeeze_forward(const ProjectForward& pass) {
  const Extent extent = wide_side(pass.shape);
  put(mean_over_pixels(extent, activated(pass.d_norm, extent, pass.d).data()), pass.excite.pooled);
  open_gate(pass.excite, extent.samples, extent.channels);
}

void Fused::project_forward(const ProjectForward& pass) {
  const int rows = static_cast<int>(pass.shape.rows()), narrow = pass.shape.narrow, wide = pass.shape.wide;
  put(product(
          {.m = rows, .n = narrow, .k = wide, .transpose_b = true, .a = gated(pass).data(), .b = pass.weight.value}),
      pass.o.as<float>());
  settle(pass.o_norm, narrow_side(pass.shape), pass.o.as<float>());
}

void Fused::project_backward(const ProjectBackward& pass) {
  const int rows = static_cast<int>(pass.shape.rows()), narrow = pass.shape.narrow, wide = pass.shape.wide;
  const Extent extent = wide_side(pass.shape);
  const auto* o_grad = pass.o_grad.as<float>();
  add_to_gradient(
      product({.m = narrow, .n = wide, .k = rows, .transpose_a = true, .a = o_grad, .b = gated(pass).data()}),
      pass.weight.grad);

  const Values a_grad = product({.m = rows, .n = wide, .k = narrow, .a = o_grad, .b = pass.weight.value});
  const Values a = activated(pass.d_norm, extent, pass.d), slope = slopes(pass.d_norm, extent, pass.d);
  put(tabulate(extent, [&](int64_t i, int, int) { return a_grad[i] * slope[i]; }), pass.g.as<float>());

  const Values shares = tabulate(extent, [&](int64_t i, int, int) { return a_grad[i] * a[i]; });
  Values gate_grad(int64_t{extent.samples} * wide);
  Plain().reduce({Reduction::sum, extent.samples, extent.pixels, wide, shares.data(), gate_grad.data()});
  const Values pooled_grad = excite_backward(pass.excite, extent.samples, wide, gate_grad);
  for (size_t i = 0; i < pooled_grad.size(); ++i)
    pass.squeeze_grad[i] = pooled_grad[i] / static_cast<float>(extent.pixels);

  const Values z_grad = both_ways(pass.d_norm, extent, pass.d, pass.g, pass.excite.gate, pass.squeeze_grad);
  settle_gradient(pass.d_norm, extent, pass.d.as<float>(), z_grad.data());
}

void Fused::output_forward(const OutputForward& pass) {
  const Values z = normalised(pass.o_norm, pass.extent, pass.o.as<float>());
  const auto output = [&](int64_t i, int n, int) {
    return (pass.keep != nullptr ? pass.keep[n] : 1) * z[i] + (pass.x ? pass.x.as<float>()[i] : 0);
  };
  put(tabulate(pass.extent, output), pass.y.as<float>());
}

void Fused::output_backward(const OutputBackward& pass) {
  const Values g = tabulate(pass.extent, [&](int64_t i, int n, int) {
    return (pass.keep != nullptr ? pass.keep[n] : 1) * pass.y_grad.as<float>()[i];
  });
  Plain().batch_norm_backward(pass.extent, pass.o_norm, pass.o.as<float>(), g.data(), pass.o_grad.as<float>());
}

void Fused::head_pool_forward(const HeadPoolForward& pass) {
  put(mean_over_pixels(pass.extent, activated(pass.e_norm, pass.extent, pass.e).data()), pass.pooled);
}

void Fused::head_pool_backward(const HeadPoolBackward& pass) {
  const Extent extent = pass.extent;
  const Values slope = slopes(pass.e_norm, extent, pass.e);
  const Values normed_e_grad = tabulate(extent, [&](int64_t i, int n, int c) {
    return pass.pooled_grad[n * extent.channels + c] * slope[i] / static_cast<float>(extent.pixels);
  });
  put(normed_e_grad, pass.normed_e_grad.as<float>());
  settle_gradient(pass.e_norm, extent, pass.e.as<float>(), normed_e_grad.data());
}

}  // namespace effnet::kernels::reference
