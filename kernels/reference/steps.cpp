#include "effnet/kernels/reference/steps.h"

#include <algorithm>

namespace effnet::kernels::reference {

void put(const Values& values, float* to) { std::copy(values.begin(), values.end(), to); }

void add_to_gradient(const Values& values, float* gradient) {
  for (size_t i = 0; gradient != nullptr && i < values.size(); ++i) gradient[i] += values[i];
}

Values mean_over_pixels(Extent extent, const float* x) {
  Values means(int64_t{extent.samples} * extent.channels);
  Plain().reduce({Reduction::sum, extent.samples, extent.pixels, extent.channels, {x}, means.data()});
  for (float& mean : means) mean /= static_cast<float>(extent.pixels);
  return means;
}

Values times_channels(Extent extent, const float* x, const float* factors) {
  Values y(x, x + extent.size());
  for (int64_t row = 0; factors != nullptr && row < extent.rows(); ++row) {
    const int64_t at = row * extent.channels, sample = row / extent.pixels;
    for (int c = 0; c < extent.channels; ++c) y[at + c] *= factors[sample * extent.channels + c];
  }
  return y;
}

Values kept(Extent extent, const float* x, const float* keep) {
  Values y(x, x + extent.size());
  for (int64_t i = 0; keep != nullptr && i < extent.size(); ++i) y[i] *= keep[i / extent.channels / extent.pixels];
  return y;
}

Values activated(Activation activation, Values z) {
  for (float& value : z) value = evaluate(activation, value);
  return z;
}

Values a_times_b(const float* a, const float* b, int m, int n, int k) {
  Values c(int64_t{m} * n);
  Plain().matmul({.m = m, .n = n, .k = k, .a = a, .b = b, .c = c.data()});
  return c;
}

Values at_times_b(const float* a, const float* b, int m, int n, int k) {
  Values c(int64_t{m} * n);
  Plain().matmul({.m = m, .n = n, .k = k, .transpose_a = true, .a = a, .b = b, .c = c.data()});
  return c;
}

Values a_times_bt(const float* a, const float* b, int m, int n, int k) {
  Values c(int64_t{m} * n);
  Plain().matmul({.m = m, .n = n, .k = k, .transpose_b = true, .a = a, .b = b, .c = c.data()});
  return c;
}

void settle(const Norm& norm, Extent extent, const float* x) {
  for (int c = 0; c < extent.channels; ++c) {
    Moments moments{.count = static_cast<double>(extent.rows()), .pivot = x[c]};
    for (int64_t i = c; i < extent.size(); i += extent.channels) {
      moments.sum += x[i] - moments.pivot;
      moments.sum_of_squares += (x[i] - moments.pivot) * (x[i] - moments.pivot);
    }
    settle_forward(norm, c, moments);
  }
}

Values normalised(const Norm& norm, Extent extent, const float* x) {
  Values z(extent.size());
  for (int64_t at = 0; at < extent.size(); at += extent.channels) {
    for (int c = 0; c < extent.channels; ++c) z[at + c] = norm.scale()[c] * x[at + c] + norm.shift()[c];
  }
  return z;
}

void settle_gradient(const Norm& norm, Extent extent, const float* x, const float* g) {
  for (int c = 0; c < extent.channels; ++c) {
    GradientMoments moments{.count = static_cast<double>(extent.rows())};
    for (int64_t i = c; i < extent.size(); i += extent.channels) {
      moments.sum += g[i];
      moments.centred_sum += g[i] * (double{x[i]} - norm.mean()[c]);
    }
    settle_backward(norm, c, moments);
  }
}

Values raw_gradient(const Norm& norm, Extent extent, const float* x, const float* g) {
  Values x_grad(extent.size());
  for (int64_t at = 0; at < extent.size(); at += extent.channels) {
    for (int c = 0; c < extent.channels; ++c) x_grad[at + c] = norm_input_grad(norm, c, x[at + c], g[at + c]);
  }
  return x_grad;
}

void open_gate(const Excite& excite, Activation activation, int samples, int channels) {
  const int squeezed = excite.squeezed;
  Values hidden = a_times_bt(excite.pooled, excite.reduce.value, samples, squeezed, channels);
  for (size_t i = 0; i < hidden.size(); ++i) {
    excite.hidden[i] = hidden[i] + excite.reduce_bias.value[i % squeezed];
    hidden[i] = evaluate(activation, excite.hidden[i]);
  }
  const Values logits = a_times_b(hidden.data(), excite.restore.value, samples, channels, squeezed);
  for (size_t i = 0; i < logits.size(); ++i)
    excite.gate[i] = sigmoid(logits[i] + excite.restore_bias.value[i % channels]);
}

void Plain::batch_norm(Extent extent, const Norm& norm, const float* x, float* y) {
  settle(norm, extent, x);
  put(normalised(norm, extent, x), y);
}

void Plain::batch_norm_backward(Extent extent, const Norm& norm, const float* x, const float* y_grad, float* x_grad) {
  settle_gradient(norm, extent, x, y_grad);
  if (x_grad != nullptr) put(raw_gradient(norm, extent, x, y_grad), x_grad);
}

}  // namespace effnet::kernels::reference
