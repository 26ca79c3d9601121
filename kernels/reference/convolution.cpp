// Matrix products, convolutions and pooling.
//
//   full       y[n,i,j,o] = sum over (u,v,c) of x[n, i*s+u-top, j*s+v-left, c] * w[o,u,v,c]
//   depthwise  y[n,i,j,c] = sum over (u,v)   of x[n, i*s+u-top, j*s+v-left, c] * w[u,v,c]
//
// Either is a list of products y[a] += x[b] * w[c]. So each product also sends dy[a] * w[c] back to dx[b], and
// dy[a] * x[b] to dw[c]: one walk over the list serves the forward and the backward pass.
#include <algorithm>
#include <vector>

#include "effnet/kernels/reference/reference.h"

namespace effnet::kernels::reference {
namespace {

// Calls visit(output pixel, input pixel, tap) wherever the window covers a real pixel.
template <class Visit>
void for_each_tap(const Window& w, const Visit& visit) {
  for (int64_t out = 0; out < w.output().rows(); ++out) {
    const int64_t n = out / w.output().pixels, i = out / w.out_width % w.out_height, j = out % w.out_width;
    for (int tap = 0; tap < w.taps(); ++tap) {
      const int64_t row = i * w.stride + tap / w.kernel_width - w.pad_top;
      const int64_t column = j * w.stride + tap % w.kernel_width - w.pad_left;
      if (row < 0 || row >= w.height || column < 0 || column >= w.width) continue;
      visit(out, (n * w.height + row) * w.width + column, tap);
    }
  }
}

// Calls product(index of y, index of x, index of the weight).
template <class Product>
void for_each_product(const Window& w, bool depthwise, const Product& product) {
  for_each_tap(w, [&](int64_t out, int64_t in, int64_t tap) {
    const int64_t y = out * w.out_channels, x = in * w.channels;
    if (depthwise) {
      for (int c = 0; c < w.channels; ++c) product(y + c, x + c, tap * w.channels + c);
      return;
    }
    for (int o = 0; o < w.out_channels; ++o) {
      for (int c = 0; c < w.channels; ++c) product(y + o, x + c, (o * w.taps() + tap) * w.channels + c);
    }
  });
}

void convolve_by_products(const Convolve& args, bool depthwise) {
  std::vector<double> y(args.window.output().size());
  for_each_product(args.window, depthwise,
                   [&](int64_t a, int64_t b, int64_t c) { y[a] += double{args.x[b]} * args.weight[c]; });
  std::copy(y.begin(), y.end(), args.y);
}

void convolve_backward_by_products(const ConvolveBackward& args, bool depthwise) {
  const Window& w = args.window;
  std::vector<double> x_grad(w.input().size());
  std::vector<double> weight_grad(int64_t{w.taps()} * w.channels * (depthwise ? 1 : w.out_channels));
  for_each_product(w, depthwise, [&](int64_t a, int64_t b, int64_t c) {
    x_grad[b] += double{args.y_grad[a]} * args.weight[c];
    weight_grad[c] += double{args.y_grad[a]} * args.x[b];
  });
  if (args.x_grad != nullptr) std::copy(x_grad.begin(), x_grad.end(), args.x_grad);
  if (args.weight_grad != nullptr) std::copy(weight_grad.begin(), weight_grad.end(), args.weight_grad);
}

}  // namespace

void Plain::matmul(const Matmul& args) {
  const int64_t m = args.m, n = args.n, k = args.k;
  for (int64_t batch = 0; batch < args.batch; ++batch) {
    const float *a = args.a + batch * m * k, *b = args.b + batch * k * n;
    for (int64_t i = 0; i < m; ++i) {
      for (int64_t j = 0; j < n; ++j) {
        double sum = 0;
        for (int64_t l = 0; l < k; ++l) {
          sum += double{a[args.transpose_a ? l * m + i : i * k + l]} * b[args.transpose_b ? j * k + l : l * n + j];
        }
        args.c[(batch * m + i) * n + j] = static_cast<float>(sum);
      }
    }
  }
}

void Plain::convolve(const Convolve& args) { convolve_by_products(args, false); }
void Plain::convolve_backward(const ConvolveBackward& args) { convolve_backward_by_products(args, false); }
void Plain::depthwise(const Convolve& args) { convolve_by_products(args, true); }
void Plain::depthwise_backward(const ConvolveBackward& args) { convolve_backward_by_products(args, true); }

void Plain::pool(const Pool& pool, const float* x, float* y) {
  for (int64_t i = 0; i < pool.window.output().size(); ++i) y[i] = pooled_value(pool, x, i);
}

void Plain::pool_backward(const Pool& pool, const float* x, const float* y_grad, float* x_grad) {
  for (int64_t i = 0; i < pool.window.input().size(); ++i) x_grad[i] = pooled_gradient(pool, x, y_grad, i);
}

}  // namespace effnet::kernels::reference
