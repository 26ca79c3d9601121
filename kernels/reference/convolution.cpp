// Matrix products, convolutions and pooling.
//
//   full       y[n,i,j,o] = sum over (u,v,c) of x[n, i*s+u-top, j*s+v-left, c] * w[o,u,v,c]
//   depthwise  y[n,i,j,c] = sum over (u,v)   of x[n, i*s+u-top, j*s+v-left, c] * w[u,v,c]
//
// Places outside the image count as zero. Backward runs through the same products: each y += x * w sends dy * w back
// to dx, and dy * x to dw.
#include <algorithm>
#include <vector>

#include "effnet/kernels/reference/reference.h"

namespace effnet::kernels::reference {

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

void Plain::convolve(const Convolve& args) {
  const Window& w = args.window;
  const float *x = args.x.as<float>(), *weight = args.weight.as<float>();
  std::vector<double> y(w.output().size());
  for (int64_t n = 0; n < w.batch; ++n) {
    for (int i = 0; i < w.out_height; ++i) {
      for (int j = 0; j < w.out_width; ++j) {
        for (int u = 0; u < w.kernel_height; ++u) {
          for (int v = 0; v < w.kernel_width; ++v) {
            const int row = i * w.stride + u - w.pad_top, column = j * w.stride + v - w.pad_left;
            if (row < 0 || row >= w.height || column < 0 || column >= w.width) continue;
            const int64_t in = ((n * w.height + row) * w.width + column) * w.channels;
            const int64_t out = ((n * w.out_height + i) * w.out_width + j) * w.out_channels;
            for (int64_t o = 0; o < w.out_channels; ++o) {
              const int64_t tap = ((o * w.kernel_height + u) * w.kernel_width + v) * w.channels;
              for (int c = 0; c < w.channels; ++c) y[out + o] += double{x[in + c]} * weight[tap + c];
            }
          }
        }
      }
    }
  }
  std::copy(y.begin(), y.end(), args.y.as<float>());
}

void Plain::convolve_backward(const ConvolveBackward& args) {
  const Window& w = args.window;
  const float *x = args.x.as<float>(), *weight = args.weight.as<float>(), *y_grad = args.y_grad.as<float>();
  std::vector<double> x_grad(w.input().size()), weight_grad(int64_t{w.out_channels} * w.taps() * w.channels);
  for (int64_t n = 0; n < w.batch; ++n) {
    for (int i = 0; i < w.out_height; ++i) {
      for (int j = 0; j < w.out_width; ++j) {
        for (int u = 0; u < w.kernel_height; ++u) {
          for (int v = 0; v < w.kernel_width; ++v) {
            const int row = i * w.stride + u - w.pad_top, column = j * w.stride + v - w.pad_left;
            if (row < 0 || row >= w.height || column < 0 || column >= w.width) continue;
            const int64_t in = ((n * w.height + row) * w.width + column) * w.channels;
            const int64_t out = ((n * w.out_height + i) * w.out_width + j) * w.out_channels;
            for (int64_t o = 0; o < w.out_channels; ++o) {
              const int64_t tap = ((o * w.kernel_height + u) * w.kernel_width + v) * w.channels;
              for (int c = 0; c < w.channels; ++c) {
                x_grad[in + c] += double{y_grad[out + o]} * weight[tap + c];
                weight_grad[tap + c] += double{y_grad[out + o]} * x[in + c];
              }
            }
          }
        }
      }
    }
  }
  if (args.x_grad) std::copy(x_grad.begin(), x_grad.end(), args.x_grad.as<float>());
  if (args.weight_grad != nullptr) std::copy(weight_grad.begin(), weight_grad.end(), args.weight_grad);
}

void Plain::depthwise(const Convolve& args) {
  const Window& w = args.window;
  const float *x = args.x.as<float>(), *weight = args.weight.as<float>();
  std::vector<double> y(w.output().size());
  for (int64_t n = 0; n < w.batch; ++n) {
    for (int i = 0; i < w.out_height; ++i) {
      for (int j = 0; j < w.out_width; ++j) {
        for (int u = 0; u < w.kernel_height; ++u) {
          for (int v = 0; v < w.kernel_width; ++v) {
            const int row = i * w.stride + u - w.pad_top, column = j * w.stride + v - w.pad_left;
            if (row < 0 || row >= w.height || column < 0 || column >= w.width) continue;
            const int64_t in = ((n * w.height + row) * w.width + column) * w.channels;
            const int64_t out = ((n * w.out_height + i) * w.out_width + j) * w.out_channels;
            const int tap = (u * w.kernel_width + v) * w.channels;
            for (int c = 0; c < w.channels; ++c) y[out + c] += double{x[in + c]} * weight[tap + c];
          }
        }
      }
    }
  }
  std::copy(y.begin(), y.end(), args.y.as<float>());
}

void Plain::depthwise_backward(const ConvolveBackward& args) {
  const Window& w = args.window;
  const float *x = args.x.as<float>(), *weight = args.weight.as<float>(), *y_grad = args.y_grad.as<float>();
  std::vector<double> x_grad(w.input().size()), weight_grad(int64_t{w.taps()} * w.channels);
  for (int64_t n = 0; n < w.batch; ++n) {
    for (int i = 0; i < w.out_height; ++i) {
      for (int j = 0; j < w.out_width; ++j) {
        for (int u = 0; u < w.kernel_height; ++u) {
          for (int v = 0; v < w.kernel_width; ++v) {
            const int row = i * w.stride + u - w.pad_top, column = j * w.stride + v - w.pad_left;
            if (row < 0 || row >= w.height || column < 0 || column >= w.width) continue;
            const int64_t in = ((n * w.height + row) * w.width + column) * w.channels;
            const int64_t out = ((n * w.out_height + i) * w.out_width + j) * w.out_channels;
            const int tap = (u * w.kernel_width + v) * w.channels;
            for (int c = 0; c < w.channels; ++c) {
              x_grad[in + c] += double{y_grad[out + c]} * weight[tap + c];
              weight_grad[tap + c] += double{y_grad[out + c]} * x[in + c];
            }
          }
        }
      }
    }
  }
  if (args.x_grad) std::copy(x_grad.begin(), x_grad.end(), args.x_grad.as<float>());
  if (args.weight_grad != nullptr) std::copy(weight_grad.begin(), weight_grad.end(), args.weight_grad);
}

void Plain::pool(const Pool& pool, ConstView x, View y) {
  for (int64_t i = 0; i < pool.window.output().size(); ++i) y.as<float>()[i] = pooled_value(pool, x.as<float>(), i);
}

void Plain::pool_backward(const Pool& pool, ConstView x, ConstView y_grad, View x_grad) {
  for (int64_t i = 0; i < pool.window.input().size(); ++i)
    x_grad.as<float>()[i] = pooled_gradient(pool, x.as<float>(), y_grad.as<float>(), i);
}

}  // namespace effnet::kernels::reference
