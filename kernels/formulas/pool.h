// Max and average pooling, one element at a time. Backward is written from the input's side, as a sum over the windows
// that hold it, so that no two threads write one place.
#pragma once

#include "effnet/kernels/formulas/elementwise.h"

namespace effnet::kernels {

enum class PoolKind : uint8_t { max, average, average_with_padding };

struct Pool {
  PoolKind kind;
  Window window;  // every position of it holds at least one real pixel
};

// One channel of one image under one position of the window, without the padding.
struct PoolPatch {
  const float* plane;
  int top, bottom, left, right;

  EFFNET_HOST_DEVICE PoolPatch(const Window& w, const float* x, int64_t n, int i, int j, int c)
      : plane(x + n * w.height * w.width * w.channels + c),
        top(i * w.stride - w.pad_top),
        bottom(top + w.kernel_height < w.height ? top + w.kernel_height : w.height),
        left(j * w.stride - w.pad_left),
        right(left + w.kernel_width < w.width ? left + w.kernel_width : w.width) {
    top = top < 0 ? 0 : top;
    left = left < 0 ? 0 : left;
  }

  // The first of the largest pixels.
  EFFNET_HOST_DEVICE const float* largest(const Window& w) const {
    const float* best = plane + (int64_t{top} * w.width + left) * w.channels;
    for (int row = top; row < bottom; ++row) {
      for (int column = left; column < right; ++column) {
        const float* at = plane + (int64_t{row} * w.width + column) * w.channels;
        if (*at > *best || std::isnan(*at)) best = at;
      }
    }
    return best;
  }

  EFFNET_HOST_DEVICE int divisor(const Pool& pool) const {
    return pool.kind == PoolKind::average ? (bottom - top) * (right - left) : pool.window.taps();
  }
};

EFFNET_HOST_DEVICE float pooled_value(const Pool& pool, const float* x, int64_t index) {
  const Window& w = pool.window;
  const int64_t pixel = index / w.channels, line = pixel / w.out_width;
  const PoolPatch patch(w, x, line / w.out_height, line % w.out_height, pixel % w.out_width, index % w.channels);
  if (pool.kind == PoolKind::max) return *patch.largest(w);
  float sum = 0;
  for (int row = patch.top; row < patch.bottom; ++row) {
    for (int column = patch.left; column < patch.right; ++column) {
      sum += patch.plane[(int64_t{row} * w.width + column) * w.channels];
    }
  }
  return sum / patch.divisor(pool);
}

EFFNET_HOST_DEVICE float pooled_gradient(const Pool& pool, const float* x, const float* y_grad, int64_t index) {
  const Window& w = pool.window;
  const int64_t pixel = index / w.channels, line = pixel / w.width, n = line / w.height;
  const int row = line % w.height + w.pad_top, column = pixel % w.width + w.pad_left, c = index % w.channels;
  float sum = 0;
  for (int i = row / w.stride; i >= 0 && row - i * w.stride < w.kernel_height; --i) {
    for (int j = column / w.stride; j >= 0 && column - j * w.stride < w.kernel_width; --j) {
      if (i >= w.out_height || j >= w.out_width) continue;
      const PoolPatch patch(w, x, n, i, j, c);
      const float grad = y_grad[((n * w.out_height + i) * w.out_width + j) * w.channels + c];
      if (pool.kind != PoolKind::max) {
        sum += grad / patch.divisor(pool);
      } else if (patch.largest(w) == x + index) {
        sum += grad;
      }
    }
  }
  return sum;
}

}  // namespace effnet::kernels
