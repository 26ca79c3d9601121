// The geometry that convolutions and pooling share: a window's size, its stride and the padding around the image.
#pragma once

#include "effnet/tensor/tensor.h"

namespace effnet {

// 3, or {1, 7} for height and width.
struct KernelSize {
  int height, width;

  KernelSize(int size) : height(size), width(size) {}
  KernelSize(int kernel_height, int kernel_width) : height(kernel_height), width(kernel_width) {}
};

enum class Padding {
  symmetric,  // kernel / 2 on every side, as in PyTorch's EfficientNets
  same,       // TensorFlow's: just enough for ceil(size / stride) outputs, the odd pixel at the bottom and right
  none,
};

struct Sliding {
  KernelSize kernel = 1;
  int stride = 1;
  Padding padding = Padding::symmetric;
};

// Over an input of shape [batch][height][width][channels]. Errors name `op`.
kernels::Window make_window(const char* op, const Shape& input, const Sliding& sliding);
Shape output_shape(const kernels::Window& window);

}  // namespace effnet
