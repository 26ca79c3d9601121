// Full convolution as a matrix product, and pooling.
//
// Row p of the matrix of patches holds what output pixel p sees, in the weights' order [u][v][channel]. Then
//
//   y = patches weight^T,    weight_grad = y_grad^T patches,    patches_grad = y_grad weight
//
// The patches are k x k times as large as the input, so they are made a chunk of rows at a time. For a 1 x 1
// convolution they are the input itself.
#include <algorithm>

#include "effnet/kernels/cuda/plain/plain.h"
#include "effnet/kernels/cuda/plain/taps.cuh"

namespace effnet::kernels::cuda {
namespace plain {
namespace {

// Output pixels, numbered through the batch.
struct Chunk {
  int64_t first;
  int rows;
};

__global__ void __launch_bounds__(kThreads) gather_patches(Window w, Chunk chunk, const float* x, float* patches) {
  const int64_t index = begin_each();
  const Place tap(index, w.kernel_height, w.kernel_width, w.channels);
  if (tap.sample >= chunk.rows) return;
  const int64_t pixel =
      input_pixel(w, Place(chunk.first + tap.sample, w.out_height, w.out_width, 1), tap.row, tap.column);
  patches[index] = pixel >= 0 ? x[pixel * w.channels + tap.channel] : 0;
}

// Adds the chunk's share to the elements of x_grad from `first` to `end`.
__global__ void __launch_bounds__(kThreads)
    add_patch_gradients(Window w, Chunk chunk, int64_t first, int64_t end, const float* patches_grad, float* x_grad) {
  const int64_t index = first + begin_each();
  if (index >= end) return;
  const Place in(index, w.height, w.width, w.channels);
  float sum = 0;
  for_each_reader(w, in, [&](int64_t pixel, int tap) {
    const int64_t row = pixel - chunk.first;
    if (row >= 0 && row < chunk.rows) sum += patches_grad[(row * w.taps() + tap) * w.channels + in.channel];
  });
  x_grad[index] += sum;
}

class Patches {
 public:
  Patches(Gpu& gpu, const Window& window) : gpu_(gpu), w_(window) {
    constexpr int64_t kBufferFloats = 16 << 20, kMaxRows = 1 << 22;
    const int64_t fitting = are_the_input() ? kMaxRows : std::max<int64_t>(1, kBufferFloats / length());
    chunk_rows_ = std::min(w_.output().rows(), gpu.forced_variant < 0 ? fitting : 37 + gpu.forced_variant);
    if (!are_the_input()) buffer_ = gpu.scratch.reset().take<float>(chunk_rows_ * length());
  }

  int length() const { return w_.taps() * w_.channels; }
  bool are_the_input() const {
    return w_.taps() == 1 && w_.stride == 1 && w_.out_height == w_.height && w_.out_width == w_.width &&
           w_.pad_top == 0 && w_.pad_left == 0;
  }

  template <class Action>
  void for_each_chunk(const Action& action) const {
    const int64_t rows = w_.output().rows();
    for (int64_t first = 0; first < rows; first += chunk_rows_) {
      action(Chunk{first, static_cast<int>(std::min(chunk_rows_, rows - first))});
    }
  }

  const float* gather(Chunk chunk, const float* x) const {
    if (are_the_input()) return x + chunk.first * length();
    launch_each(gpu_, gather_patches, int64_t{chunk.rows} * length(), w_, chunk, x, buffer_);
    return buffer_;
  }

  // Where the chunk's patches_grad is to be written before scatter().
  float* gradients(Chunk chunk, float* x_grad) const {
    return are_the_input() ? x_grad + chunk.first * length() : buffer_;
  }

  void scatter(Chunk chunk, float* x_grad) const {
    if (are_the_input()) return;
    const int64_t out_pixels = w_.output().pixels, image = int64_t{w_.input().pixels} * w_.channels;
    const int64_t first = chunk.first / out_pixels * image,
                  end = ceil_div(chunk.first + chunk.rows, out_pixels) * image;
    launch_each(gpu_, add_patch_gradients, end - first, w_, chunk, first, end, buffer_, x_grad);
  }

 private:
  Gpu& gpu_;
  Window w_;
  int64_t chunk_rows_;
  float* buffer_ = nullptr;
};

__global__ void __launch_bounds__(kThreads) pool_elements(Pool pool, int64_t count, const float* x, float* y) {
  const int64_t index = begin_each();
  if (index < count) y[index] = pooled_value(pool, x, index);
}

__global__ void __launch_bounds__(kThreads)
    pool_gradients(Pool pool, int64_t count, const float* x, const float* y_grad, float* x_grad) {
  const int64_t index = begin_each();
  if (index < count) x_grad[index] = pooled_gradient(pool, x, y_grad, index);
}

}  // namespace
}  // namespace plain

void CudaPlainKernels::convolve(const Convolve& args) {
  if (args.arithmetic == Arithmetic::fast && cudnn_.convolve(args)) return;
  const plain::Patches patches(gpu_, args.window);
  const int outputs = args.window.out_channels;
  patches.for_each_chunk([&](plain::Chunk chunk) {
    blas_.multiply({.m = chunk.rows,
                    .n = outputs,
                    .k = patches.length(),
                    .transpose_b = true,
                    .a = patches.gather(chunk, args.x),
                    .b = args.weight,
                    .c = args.y + chunk.first * outputs});
  });
}

void CudaPlainKernels::convolve_backward(const ConvolveBackward& args) {
  if (args.arithmetic == Arithmetic::fast && cudnn_.convolve_backward(args)) return;
  const plain::Patches patches(gpu_, args.window);
  const int outputs = args.window.out_channels;
  if (args.x_grad != nullptr && !patches.are_the_input()) fill(args.x_grad, args.window.input().size(), 0);
  patches.for_each_chunk([&](plain::Chunk chunk) {
    const float* y_grad = args.y_grad + chunk.first * outputs;
    if (args.weight_grad != nullptr) {
      blas_.multiply({.m = outputs,
                      .n = patches.length(),
                      .k = chunk.rows,
                      .transpose_a = true,
                      .a = y_grad,
                      .b = patches.gather(chunk, args.x),
                      .c = args.weight_grad},
                     chunk.first == 0 ? Blas::Result::overwrite : Blas::Result::add);
    }
    if (args.x_grad != nullptr) {
      blas_.multiply({.m = chunk.rows,
                      .n = patches.length(),
                      .k = outputs,
                      .a = y_grad,
                      .b = args.weight,
                      .c = patches.gradients(chunk, args.x_grad)});
      patches.scatter(chunk, args.x_grad);
    }
  });
}

void CudaPlainKernels::pool(const Pool& pool, const float* x, float* y) {
  const int64_t count = pool.window.output().rows() * pool.window.channels;
  plain::launch_each(gpu_, plain::pool_elements, count, pool, count, x, y);
}

void CudaPlainKernels::pool_backward(const Pool& pool, const float* x, const float* y_grad, float* x_grad) {
  const int64_t count = pool.window.input().size();
  plain::launch_each(gpu_, plain::pool_gradients, count, pool, count, x, y_grad, x_grad);
}

}  // namespace effnet::kernels::cuda
