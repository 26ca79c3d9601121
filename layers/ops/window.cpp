#include "effnet/layers/ops/window.h"

#include <fmt/core.h>

#include <algorithm>

#include "effnet/kernels/platform/error.h"
#include "effnet/layers/ops/strides.h"

namespace effnet {

kernels::Window make_window(const char* op, const Shape& input, const Sliding& sliding) {
  if (input.size() != 4) {
    throw Error(fmt::format("{}: the input is {}, not [batch, height, width, channels]", op, to_string(input)));
  }
  const int stride = sliding.stride;
  if (std::min({sliding.kernel.height, sliding.kernel.width, stride}) < 1) {
    throw Error(fmt::format("{}: the kernel's size and stride must be positive", op));
  }
  checked_int(input[0] * input[1] * input[2]);

  // The padding before the first pixel, and the number of outputs.
  const auto along = [&](int size, int kernel) {
    int padding = sliding.padding == Padding::symmetric ? kernel / 2 * 2 : 0;
    if (sliding.padding == Padding::same)
      padding = std::max((kernels::ceil_div(size, stride) - 1) * stride + kernel - size, 0);
    if (size + padding < kernel) {
      throw Error(fmt::format("{}: an input of {} x {} is smaller than the {} x {} window. Use larger images", op,
                              input[1], input[2], sliding.kernel.height, sliding.kernel.width));
    }
    return std::pair{padding / 2, (size + padding - kernel) / stride + 1};
  };
  kernels::Window w{static_cast<int>(input[0]),
                    static_cast<int>(input[1]),
                    static_cast<int>(input[2]),
                    checked_int(input[3]),
                    sliding.kernel.height,
                    sliding.kernel.width,
                    stride};
  std::tie(w.pad_top, w.out_height) = along(w.height, w.kernel_height);
  std::tie(w.pad_left, w.out_width) = along(w.width, w.kernel_width);
  w.out_channels = w.channels;
  return w;
}

Shape output_shape(const kernels::Window& window) {
  return {window.batch, window.out_height, window.out_width, window.out_channels};
}

}  // namespace effnet
