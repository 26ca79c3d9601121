// Depthwise convolution in fp32, with the filter's size K and the stride S known to the compiler.
//
// A thread owns four channels of a strip: a few neighbouring pixels of one line. Along a line, output j and input m
// meet in tap v = m - S j. The loops over j and m are unrolled, so each value is loaded once into a register and then
// used for all its taps, and bounds are tested once a load instead of once a product.
//
//   forward           y[j]  += x[m] w[v]
//   input gradient    dx[m] += dy[j] w[v]
//   weight gradient   dw[v] += dy[j] x[m]
#include "effnet/kernels/cuda/plain/strips.h"

#include <climits>

#include "effnet/kernels/cuda/plain/columns.cuh"

namespace effnet::kernels::cuda::plain {
namespace {

using Four = Floats<4>;

// The outputs of a strip. At 224 pixels every feature map is a whole number of them wide.
constexpr int kStrip = 7;

EFFNET_DEVICE void add_product(Four& sum, const Four& a, const Four& b) {
#pragma unroll
  for (int i = 0; i < 4; ++i) sum[i] += a[i] * b[i];
}

// Four channels of one line of an image, from the pixel `first` on. Beyond the line's ends they are zero.
template <class Float>
struct Line {
  Float* start;  // of the pixel `first`, which may lie outside
  int first, width, channels;

  EFFNET_DEVICE Line(Float* tensor, int64_t line, int first_pixel, int channel, int line_width, int pixel_channels)
      : start(tensor + ((line * line_width + first_pixel) * pixel_channels + channel)),
        first(first_pixel),
        width(line_width),
        channels(pixel_channels) {}

  EFFNET_DEVICE bool has(int i) const { return static_cast<unsigned>(first + i) < static_cast<unsigned>(width); }
  EFFNET_DEVICE Four operator[](int i) const { return has(i) ? load<4>(start + i * channels) : Four{}; }
};

// Numbers the strips of a tensor: [sample][row][strip].
struct Strips {
  Divisor in_line, rows;
  int samples;

  struct Strip {
    int64_t sample;
    int row, number;
  };

  EFFNET_HOST_DEVICE int count() const { return samples * rows.value * in_line.value; }
  EFFNET_DEVICE Strip operator[](int index) const {
    const int line = index / in_line, sample = line / rows;
    return {sample, line - sample * rows.value, index - line * in_line.value};
  }
};

template <int kSize>
EFFNET_DEVICE void load_taps(const float* weight, int u, int channels, Four (&taps)[kSize]) {
#pragma unroll
  for (int v = 0; v < kSize; ++v) taps[v] = load<4>(weight + (u * kSize + v) * channels);
}

template <int kCount>
EFFNET_DEVICE void store_strip(const Line<float>& line, const Four (&values)[kCount]) {
#pragma unroll
  for (int i = 0; i < kCount; ++i) {
    if (line.has(i)) store(line.start + i * line.channels, values[i]);
  }
}

// Calls meet(j, v, x[m]) for each product of a strip of outputs with one line of inputs.
template <int kSize, int kStride, class Meet>
EFFNET_DEVICE void for_each_product(const Line<const float>& x, const Meet& meet) {
#pragma unroll
  for (int m = 0; m < (kStrip - 1) * kStride + kSize; ++m) {
    const Four value = x[m];
#pragma unroll
    for (int j = 0; j < kStrip; ++j) {
      if (const int v = m - kStride * j; v >= 0 && v < kSize) meet(j, v, value);
    }
  }
}

// `fours` is the number of channels over four.
template <int kSize, int kStride>
__global__ void __launch_bounds__(kThreads) filter_channels_of_strips(Convolve args, Strips strips, Divisor fours) {
  const Window& w = args.window;
  const int index = static_cast<int>(begin_each()), channel = 4 * (index % fours);
  const Strips::Strip out = strips[index / fours];
  if (out.sample >= w.batch) return;
  const int top = out.row * kStride - w.pad_top, left = out.number * kStrip * kStride - w.pad_left;
  Four sums[kStrip] = {};
#pragma unroll 1
  for (int u = max(0, -top); u < min(kSize, w.height - top); ++u) {
    Four taps[kSize];
    load_taps(args.weight.as<float>() + channel, u, w.channels, taps);
    const Line x(args.x.as<float>(), out.sample * w.height + top + u, left, channel, w.width, w.channels);
    for_each_product<kSize, kStride>(x, [&](int j, int v, const Four& value) { add_product(sums[j], value, taps[v]); });
  }
  store_strip(
      {args.y.as<float>(), out.sample * w.out_height + out.row, out.number * kStrip, channel, w.out_width, w.channels},
      sums);
}

// The inputs of a strip in the backward pass: a multiple of the stride. The first strip also starts early enough that,
// counting the padding, all start at such a multiple. Then the same taps meet the same places in every strip.
template <int kStride>
constexpr int kInputStrip = round_up(kStrip, kStride);

template <int kSize, int kStride>
__global__ void __launch_bounds__(kThreads)
    filter_channels_of_strips_backward(ConvolveBackward args, Strips strips, Divisor fours) {
  constexpr int kInputs = kInputStrip<kStride>, kEarlier = (kSize - 1) / kStride;  // outputs that reach into the strip
  const Window& w = args.window;
  const int index = static_cast<int>(begin_each()), channel = 4 * (index % fours);
  const Strips::Strip in = strips[index / fours];
  if (in.sample >= w.batch) return;
  const int first = in.number * kInputs - w.pad_left % kStride, row = in.row + w.pad_top;
  const int first_output = (first + w.pad_left) / kStride - kEarlier;
  Four sums[kInputs] = {};
#pragma unroll 1
  for (int i = min(row / kStride, w.out_height - 1); i >= 0 && row - i * kStride < kSize; --i) {
    Four taps[kSize];
    load_taps(args.weight.as<float>() + channel, row - i * kStride, w.channels, taps);
    const Line y_grad(args.y_grad.as<float>(), in.sample * w.out_height + i, first_output, channel, w.out_width,
                      w.channels);
#pragma unroll
    for (int j = 0; j < kEarlier + kInputs / kStride; ++j) {
      const Four grad = y_grad[j];
#pragma unroll
      for (int m = 0; m < kInputs; ++m) {
        if (const int v = m - kStride * (j - kEarlier); v >= 0 && v < kSize) add_product(sums[m], grad, taps[v]);
      }
    }
  }
  store_strip({args.x_grad.as<float>(), in.sample * w.height + in.row, first, channel, w.width, w.channels}, sums);
}

// The job's rows are the output's strips. A column is four channels of one row u of the filter.
template <int kSize, int kStride>
struct StripGradientJob {
  using Total = Sums<4 * kSize>;
  static constexpr int kRun = 16;
  ConvolveBackward args;
  Strips strips;
  Divisor fours;

  EFFNET_DEVICE Total partial(int64_t column, Rows rows) const {
    const Window& w = args.window;
    const int u = static_cast<int>(column) / fours, channel = 4 * (static_cast<int>(column) % fours);
    Four sums[kSize] = {};
#pragma unroll 1
    for (int64_t index = rows.first; index < rows.end; index += rows.step) {
      const Strips::Strip out = strips[static_cast<int>(index)];
      const int row = out.row * kStride + u - w.pad_top, first = out.number * kStrip;
      if (row < 0 || row >= w.height) continue;
      const Line y_grad(args.y_grad.as<float>(), out.sample * w.out_height + out.row, first, channel, w.out_width,
                        w.channels);
      Four grads[kStrip];
#pragma unroll
      for (int j = 0; j < kStrip; ++j) grads[j] = y_grad[j];
      const Line x(args.x.as<float>(), out.sample * w.height + row, first * kStride - w.pad_left, channel, w.width,
                   w.channels);
      for_each_product<kSize, kStride>(x,
                                       [&](int j, int v, const Four& value) { add_product(sums[v], value, grads[j]); });
    }
    Total total;
#pragma unroll
    for (int i = 0; i < 4 * kSize; ++i) total.value[i] = sums[i / 4][i % 4];
    return total;
  }

  EFFNET_DEVICE void finish(int64_t column, const Total& total) const {
    const int u = static_cast<int>(column) / fours, channel = 4 * (static_cast<int>(column) % fours);
#pragma unroll
    for (int i = 0; i < 4 * kSize; ++i) {
      args.weight_grad[(u * kSize + i / 4) * args.window.channels + channel + i % 4] =
          static_cast<float>(total.value[i]);
    }
  }
};

Strips output_strips(const Window& w) {
  return {Divisor(ceil_div(w.out_width, kStrip)), Divisor(w.out_height), w.batch};
}

template <int kSize, int kStride>
struct StripKernels {
  static void forward(Gpu& gpu, const Convolve& args) {
    const Strips strips = output_strips(args.window);
    const Divisor fours(args.window.channels / 4);
    launch_each(gpu, filter_channels_of_strips<kSize, kStride>, strips.count() * fours.value, args, strips, fours);
  }

  static void backward(Gpu& gpu, const ConvolveBackward& args) {
    const Window& w = args.window;
    const Divisor fours(w.channels / 4);
    if (args.x_grad) {
      const Strips strips{Divisor(ceil_div(w.width + w.pad_left % kStride, kInputStrip<kStride>)), Divisor(w.height),
                          w.batch};
      launch_each(gpu, filter_channels_of_strips_backward<kSize, kStride>, strips.count() * fours.value, args, strips,
                  fours);
    }
    if (args.weight_grad == nullptr) return;
    const Strips strips = output_strips(w);
    gpu.scratch.reset();
    reduce_columns(gpu, StripGradientJob<kSize, kStride>{args, strips, fours},
                   {kSize * fours.value, strips.count(), fours.value});
  }
};

template <class Action>
void with_strip_kernels(const Window& w, const Action& action) {
  if (w.kernel_width == 3) return w.stride == 1 ? action(StripKernels<3, 1>()) : action(StripKernels<3, 2>());
  return w.stride == 1 ? action(StripKernels<5, 1>()) : action(StripKernels<5, 2>());
}

}  // namespace

// Threads, and the values of a filter or a strip, are counted in ints.
bool suits_strips(const Window& w) {
  constexpr int kMostChannels = 1 << 20;
  const int64_t lines = int64_t{w.batch} * std::max(w.height, w.out_height);
  const int64_t threads = lines * (std::max(w.width, w.out_width) / kStrip + 1) * (w.channels / 4);
  return w.kernel_height == w.kernel_width && (w.kernel_width == 3 || w.kernel_width == 5) && w.stride <= 2 &&
         w.channels % 4 == 0 && w.channels <= kMostChannels && threads <= INT_MAX - kThreads;
}

void depthwise_in_strips(Gpu& gpu, const Convolve& args) {
  with_strip_kernels(args.window, [&](auto kernels) { kernels.forward(gpu, args); });
}

void depthwise_backward_in_strips(Gpu& gpu, const ConvolveBackward& args) {
  with_strip_kernels(args.window, [&](auto kernels) { kernels.backward(gpu, args); });
}

}  // namespace effnet::kernels::cuda::plain
