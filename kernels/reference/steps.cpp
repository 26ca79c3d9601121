#include "effnet/kernels/reference/steps.h"

#include <algorithm>

namespace effnet::kernels::reference {

void put(const Values& values, float* to) { std::copy(values.begin(), values.end(), to); }

void add_to_gradient(const Values& values, float* gradient) {
  for (size_t i = 0; gradient != nullptr && i < values.size(); ++i) gradient[i] += values[i];
}

Values mean_over_pixels(Extent extent, const float* x) {
  Values means(int64_t{extent.samples} * extent.channels);
  Plain().reduce({Reduction::sum, extent.samples, extent.pixels, extent.channels, x, means.data()});
  for (float& mean : means) mean /= static_cast<float>(extent.pixels);
  return means;
}

Values product(Matmul args) {
  Values c(int64_t{args.m} * args.n);
  args.c = c.data();
  Plain().matmul(args);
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
  return tabulate(extent, [&](int64_t i, int, int c) { return norm.scale()[c] * x[i] + norm.shift()[c]; });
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
  return tabulate(extent, [&](int64_t i, int, int c) {
    return norm.scale()[c] * g[i] + (norm.via_variance()[c] * x[i] + norm.via_mean()[c]);
  });
}

void open_gate(const Excite& excite, int samples, int channels) {
  const int squeezed = excite.squeezed;
  Values hidden = product(
      {.m = samples, .n = squeezed, .k = channels, .transpose_b = true, .a = excite.pooled, .b = excite.reduce.value});
  for (size_t i = 0; i < hidden.size(); ++i) {
    excite.hidden[i] = hidden[i] + excite.reduce_bias.value[i % squeezed];
    hidden[i] = silu(excite.hidden[i]);
  }
  const Values logits =
      product({.m = samples, .n = channels, .k = squeezed, .a = hidden.data(), .b = excite.restore.value});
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
