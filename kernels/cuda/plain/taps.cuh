// The two ways to walk a convolution's window: from an output pixel to its inputs, and back.
#pragma once

#include "effnet/kernels/cuda/plain/each.cuh"

namespace effnet::kernels::cuda::plain {

// The number, within the batch, of the input pixel under tap (u, v) of an output pixel. Negative in the padding.
EFFNET_DEVICE int64_t input_pixel(const Window& w, const Place& out, int u, int v) {
  const int row = out.row * w.stride + u - w.pad_top, column = out.column * w.stride + v - w.pad_left;
  const bool inside = row >= 0 && row < w.height && column >= 0 && column < w.width;
  return inside ? (out.sample * w.height + row) * w.width + column : -1;
}

// An output pixel, and the tap with which it sees some input pixel.
struct Reader {
  int64_t pixel;  // its number within the batch
  int row, column, tap;
};

// Calls visit(reader) for each window that holds the input pixel. Gathering a gradient this way, no two
// threads write one place.
template <class Visit>
EFFNET_DEVICE void for_each_reader(const Window& w, const Place& in, const Visit& visit) {
  const int row = in.row + w.pad_top, column = in.column + w.pad_left;
  const int last_i = min(row / w.stride, w.out_height - 1), last_j = min(column / w.stride, w.out_width - 1);
  for (int i = last_i, u = row - i * w.stride; i >= 0 && u < w.kernel_height; --i, u += w.stride) {
    for (int j = last_j, v = column - j * w.stride; j >= 0 && v < w.kernel_width; --j, v += w.stride) {
      visit(Reader{(in.sample * w.out_height + i) * w.out_width + j, i, j, u * w.kernel_width + v});
    }
  }
}

}  // namespace effnet::kernels::cuda::plain
