// Full convolution: by cuDNN where that may and can do it, and otherwise as a matrix product.
//
// Row p of the matrix of patches holds what output pixel p sees, in the weights' order [u][v][channel]. Then
//
//   y = patches weight^T,    weight_grad = y_grad^T patches,    patches_grad = y_grad weight
//
// The patches are k x k times as large as the input, so they are made a chunk of rows at a time. For a 1 x 1
// convolution they are the input itself, and cuBLAS always does those.
#include <algorithm>

#include "effnet/kernels/cuda/plain/plain.h"
#include "effnet/kernels/cuda/plain/taps.cuh"
#include "effnet/kernels/cuda/plain/views.cuh"

namespace effnet::kernels::cuda {
namespace plain {
namespace {

// Output pixels, numbered through the batch.
struct Chunk {
  int64_t first;
  int rows;
};

template <int kWidth>
__global__ void __launch_bounds__(kThreads) gather_patches(Window w, Chunk chunk, ConstView x, View patches) {
  const int64_t index = kWidth * begin_each();
  const Place tap(index, w.kernel_height, w.kernel_width, w.channels);
  if (tap.sample >= chunk.rows) return;
  const int64_t pixel =
      input_pixel(w, Place(chunk.first + tap.sample, w.out_height, w.out_width, 1), tap.row, tap.column);
  store(patches, index, pixel >= 0 ? load<kWidth>(x, pixel * w.channels + tap.channel) : Floats<kWidth>{});
}

// Adds the chunk's share to the elements of x_grad from `first` to `end`. Those from `fresh` on hold nothing yet.
template <int kWidth>
__global__ void __launch_bounds__(kThreads) add_patch_gradients(Window w, Chunk chunk, int64_t first, int64_t fresh,
                                                                int64_t end, ConstView patches_grad, View x_grad) {
  const int64_t index = first + kWidth * begin_each();
  if (index >= end) return;
  const Place in(index, w.height, w.width, w.channels);
  Floats<kWidth> sum = index < fresh ? load<kWidth>({x_grad.data, x_grad.dtype}, index) : Floats<kWidth>{};
  for_each_reader(w, in, [&](const Reader& reader) {
    const int64_t row = reader.pixel - chunk.first;
    if (row < 0 || row >= chunk.rows) return;
    const Floats<kWidth> share = load<kWidth>(patches_grad, (row * w.taps() + reader.tap) * w.channels + in.channel);
#pragma unroll
    for (int i = 0; i < kWidth; ++i) sum[i] += share[i];
  });
  store(x_grad, index, sum);
}

bool is_pointwise(const Window& w) {
  return w.taps() == 1 && w.stride == 1 && w.out_height == w.height && w.out_width == w.width && w.pad_top == 0 &&
         w.pad_left == 0;
}

bool suits_cudnn(const Gpu& gpu, const Window& window, Arithmetic arithmetic) {
  return arithmetic == Arithmetic::fast && !is_pointwise(window) && gpu.forced_variant < 0;
}

View take_view(Scratch& scratch, int64_t count, DType type) {
  return {scratch.take<char>(count * size_of(type)), type};
}

class Patches {
 public:
  Patches(Gpu& gpu, const Window& window, DType type) : gpu_(gpu), w_(window) {
    constexpr int64_t kBufferValues = 16 << 20, kMaxRows = 1 << 22;
    const int64_t fitting = is_pointwise(w_) ? kMaxRows : std::max<int64_t>(1, kBufferValues / length());
    chunk_rows_ = std::min(w_.output().rows(), gpu.forced_variant < 0 ? fitting : 37 + gpu.forced_variant);
    if (!is_pointwise(w_)) buffer_ = take_view(gpu.scratch.reset(), chunk_rows_ * length(), type);
  }

  int length() const { return w_.taps() * w_.channels; }

  template <class Action>
  void for_each_chunk(const Action& action) const {
    const int64_t rows = w_.output().rows();
    for (int64_t first = 0; first < rows; first += chunk_rows_) {
      action(Chunk{first, static_cast<int>(std::min(chunk_rows_, rows - first))});
    }
  }

  ConstView gather(Chunk chunk, ConstView x) const {
    if (is_pointwise(w_)) return from_element(x, chunk.first * length());
    launch_by_channels(gpu_, w_.channels, gather_patches<4>, gather_patches<1>, int64_t{chunk.rows} * length(), w_,
                       chunk, x, buffer_);
    return buffer_;
  }

  // Where the chunk's patches_grad is to be written before scatter().
  View gradients(Chunk chunk, View x_grad) const {
    return is_pointwise(w_) ? from_element(x_grad, chunk.first * length()) : buffer_;
  }

  // Over the whole of each image that the chunk has a part of.
  void scatter(Chunk chunk, View x_grad) const {
    if (is_pointwise(w_)) return;
    const int64_t out_pixels = w_.output().pixels, image = int64_t{w_.input().pixels} * w_.channels;
    const int64_t first = chunk.first / out_pixels * image, fresh = ceil_div(chunk.first, out_pixels) * image,
                  end = ceil_div(chunk.first + chunk.rows, out_pixels) * image;
    launch_by_channels(gpu_, w_.channels, add_patch_gradients<4>, add_patch_gradients<1>, end - first, w_, chunk, first,
                       fresh, end, ConstView(buffer_), x_grad);
  }

 private:
  Gpu& gpu_;
  Window w_;
  int64_t chunk_rows_;
  View buffer_;
};

}  // namespace
}  // namespace plain

void CudaPlainKernels::convolve(const Convolve& args) {
  const Window& w = args.window;
  if (plain::suits_cudnn(gpu_, w, args.arithmetic)) {
    gpu_.scratch.reset();
    if (cudnn_.convolve(ConvolutionPass::forward, w, args.x, args.weight, args.y)) return;
  }
  const plain::Patches patches(gpu_, w, args.x.dtype);
  patches.for_each_chunk([&](plain::Chunk chunk) {
    blas_.multiply({.m = chunk.rows,
                    .n = w.out_channels,
                    .k = patches.length(),
                    .transpose_b = true,
                    .a = patches.gather(chunk, args.x),
                    .b = args.weight,
                    .c = from_element(args.y, chunk.first * w.out_channels)});
  });
}

// cuDNN sums in fp32, but most of its engines can only store the sum in the type of their inputs.
bool CudaPlainKernels::weight_gradient_by_cudnn(const ConvolveBackward& args) {
  const Window& w = args.window;
  const auto into = [&](View result) {
    return cudnn_.convolve(ConvolutionPass::weight_gradient, w, args.x, result, args.y_grad);
  };
  gpu_.scratch.reset();
  if (into({args.weight_grad})) return true;
  if (args.x.dtype == DType::f32) return false;
  const int64_t count = int64_t{w.out_channels} * w.taps() * w.channels;
  const View rounded = plain::take_view(gpu_.scratch, count, args.x.dtype);
  if (!into(rounded)) return false;
  convert(rounded, {args.weight_grad}, count);
  return true;
}

void CudaPlainKernels::convolve_backward(const ConvolveBackward& args) {
  const Window& w = args.window;
  bool to_weight = args.weight_grad != nullptr, to_input = static_cast<bool>(args.x_grad);  // what is left to do
  if (plain::suits_cudnn(gpu_, w, args.arithmetic)) {
    to_weight = to_weight && !weight_gradient_by_cudnn(args);
    gpu_.scratch.reset();
    to_input = to_input && !cudnn_.convolve(ConvolutionPass::input_gradient, w, args.x_grad, args.weight, args.y_grad);
  }
  if (!to_weight && !to_input) return;
  const plain::Patches patches(gpu_, w, args.x.dtype);
  patches.for_each_chunk([&](plain::Chunk chunk) {
    const ConstView y_grad = from_element(args.y_grad, chunk.first * w.out_channels);
    if (to_weight) {
      blas_.multiply({.m = w.out_channels,
                      .n = patches.length(),
                      .k = chunk.rows,
                      .transpose_a = true,
                      .a = y_grad,
                      .b = patches.gather(chunk, args.x),
                      .c = {args.weight_grad},
                      .adds = chunk.first > 0});
    }
    if (to_input) {
      blas_.multiply({.m = chunk.rows,
                      .n = patches.length(),
                      .k = w.out_channels,
                      .a = y_grad,
                      .b = args.weight,
                      .c = patches.gradients(chunk, args.x_grad)});
      patches.scatter(chunk, args.x_grad);
    }
  });
}

}  // namespace effnet::kernels::cuda
