// The plain products and convolutions: gemm.h and depthwise.h with nothing fused in. With P for the patches of x,
//
//   y = P weight^T,    dweight = dy^T P,    dP = dy weight, which is added back to the pixels that each patch came
//   from.
#include "effnet/kernels/cpu/simd/kernels.h"
#include "effnet/kernels/cpu/simd/patches.h"
#include "effnet/kernels/cpu/simd/winograd.h"

HWY_BEFORE_NAMESPACE();
namespace effnet::kernels::cpu::HWY_NAMESPACE {
namespace {

// Adds the share of dP that some taps have, for these pixels of one image, to the pixels that they saw. The taps are
// neighbours in a line of the window, and each has `channels` columns of the tile.
void scatter_taps(const Window& w, Range taps, Range pixels, Input tile, int64_t channels, Output image) {
  for_each_sample(pixels, w.out_width, [=](int64_t i, Range line) {
    const int64_t y = i * w.stride + taps.begin / w.kernel_width - w.pad_top;
    for (int64_t pixel = line.begin; y >= 0 && y < w.height && pixel < line.end; ++pixel) {
      const int64_t left = (pixel - i * w.out_width) * w.stride + taps.begin % w.kernel_width - w.pad_left;
      const Range inside = Range{left, left + taps.size()} & Range{0, w.width};
      const float* from = tile[pixel - pixels.begin] + (inside.begin - left) * channels;
      float* to = image[y * w.width + inside.begin];
      for_each_vector({0, inside.size() * channels},
                      [=](int64_t c, auto lanes) { lanes.store(lanes.load(to + c) + lanes.load(from + c), to + c); });
    }
  });
}

// Patches overlap, so a task owns some channels of a whole image, and no two add to one place.
void convolve_to_input(const ConvolveBackward& args, Workspace& workspace) {
  constexpr int64_t kRowsAtOnce = 96;
  const Window& w = args.window;
  const Split groups = Split::into({0, w.channels}, ceil_div<int64_t>(kTasks, w.batch), kColumnGroup);
  // With all the channels, a line of the window is one run of memory, and makes one wider product.
  const Split runs{{0, w.taps()}, groups.count() == 1 ? w.kernel_width : 1};
  const int64_t run = runs.step * w.channels, size = Packed::size(w.out_channels, run), pixels = w.output().pixels;
  Scratch shared(workspace);
  float* weights = shared.take(runs.count() * size);
  workspace.for_each(runs.count(), [&](int64_t r, Workspace& own) {
    pack({args.weight.as<float>() + r * run, patch_size(w), 1}, w.out_channels, run, weights + r * size, own);
  });

  const Split strips = Split::into({0, pixels}, ceil_div(pixels, kRowsAtOnce), kTileRows);
  workspace.for_each(w.batch * groups.count(), [&](int64_t task, Workspace& own) {
    const int64_t sample = task % w.batch;
    const Range channels = groups[task / w.batch];
    const Input y_grad = Input{args.y_grad.as<float>(), w.out_channels}.from(sample * pixels);
    const Output image = Output{args.x_grad.as<float>(), w.channels}.from(sample * w.input().pixels, channels.begin);
    for_each_place({0, w.input().pixels}, {0, channels.size()},
                   [=](int64_t pixel, int64_t c, auto lanes) { lanes.store(zero(), image[pixel] + c); });
    Scratch scratch(own);
    const Output tile = scratch.tile(strips.step, runs.step * channels.size());
    Lookahead ahead;
    for (int64_t strip = 0; strip < strips.count(); ++strip) {
      for (int64_t r = 0; r < runs.count(); ++r) {
        multiply({.rows = strips[strip].size(),
                  .columns = {channels.begin, channels.begin + runs.step * channels.size()},
                  .a = Strided::of(y_grad.from(strips[strip].begin)),
                  .b = {weights + r * size, w.out_channels, run},
                  .c = tile},
                 ahead);
        scatter_taps(w, runs[r], strips[strip], tile, channels.size(), image);
      }
    }
  });
}

void convolve_to_weight(const ConvolveBackward& args, Workspace& workspace) {
  const Window& w = args.window;
  const Input y_grad{args.y_grad.as<float>(), w.out_channels};
  const auto gather = [&](const WeightGradient::Strip& strip, Lookahead& /*ahead*/) {
    gather_patches(w, args.x.as<float>(), strip.rows, strip.columns, strip.tile);
  };
  multiply({.plan = GradientPlan(w.output().rows(), w.out_channels, patch_size(w)),
            .narrow = y_grad,
            .wide_prologue = gather,
            .streams = {is_pointwise(w) ? Input{args.x.as<float>(), w.channels} : Input{}},
            .grad = args.weight_grad},
           workspace);
}

}  // namespace

void Plain::matmul(const Matmul& args) {
  const int64_t m = args.m, n = args.n, k = args.k;
  const auto product = [&](int64_t index, Workspace& workspace) {
    const Strided a{args.a + index * m * k, args.transpose_a ? 1 : k, args.transpose_a ? m : 1};
    const Strided b{args.b + index * k * n, args.transpose_b ? 1 : n, args.transpose_b ? k : 1};
    const Output c{args.c + index * m * n, n};
    // A dense layer on a few samples, or with a few outputs, is read once and not worth packing.
    constexpr int64_t kFew = 4, kProductsPerTask = 64 * 1024;
    if (std::min(m, n) <= kFew && !args.transpose_a && args.transpose_b) {
      workspace.for_each_range(n, ceil_div(kProductsPerTask, m * k), [&](Range columns) {
        for (int64_t j = columns.begin; j < columns.end; ++j) {
          for (int64_t i = 0; i < m; ++i) c[i][j] = dot(a.from(i).data, b.from(0, j).data, k);
        }
      });
      return;
    }
    Scratch scratch(workspace);
    multiply({.chunks = row_chunks(m), .a = a, .b = pack(b, k, n, scratch, workspace), .c = c}, workspace);
  };
  workspace_.for_each_whole(args.batch, product);
}

void Plain::convolve(const Convolve& args) {
  const Window& w = args.window;
  if (args.arithmetic == Arithmetic::fast && winograd::pays(w)) return winograd::convolve(args, workspace_);
  const auto gather = [&](Range rows, Output tile) {
    gather_patches(w, args.x.as<float>(), rows, {0, patch_size(w)}, tile);
  };
  Scratch scratch(workspace_);
  TallProduct product{.chunks = row_chunks(w.output().rows()),
                      .a = {args.x.as<float>(), w.channels, 1},
                      .b = pack_weight(args.weight.as<float>(), patch_size(w), w.out_channels, scratch, workspace_),
                      .c = {args.y.as<float>(), w.out_channels}};
  if (!is_pointwise(w)) product.prologue = gather;
  multiply(product, workspace_);
}

void Plain::convolve_backward(const ConvolveBackward& args) {
  const Window& w = args.window;
  if (args.arithmetic == Arithmetic::fast && winograd::pays(w)) return winograd::convolve_backward(args, workspace_);
  if (args.weight_grad != nullptr) {
    fill(args.weight_grad, w.out_channels * patch_size(w), 0);
    convolve_to_weight(args, workspace_);
  }
  if (!args.x_grad) return;
  if (!is_pointwise(w)) return convolve_to_input(args, workspace_);
  Scratch scratch(workspace_);
  multiply({.chunks = row_chunks(w.output().rows()),
            .a = {args.y_grad.as<float>(), w.out_channels, 1},
            .b = pack({args.weight.as<float>(), w.channels, 1}, w.out_channels, w.channels, scratch, workspace_),
            .c = {args.x_grad.as<float>(), w.channels}},
           workspace_);
}

void Plain::depthwise(const Convolve& args) {
  const Window& w = args.window;
  if (!has_fast_depthwise(w)) return reference::Plain::depthwise(args);
  const Input x{args.x.as<float>(), w.channels};
  const Output y{args.y.as<float>(), w.channels};
  const auto read = [&](const RingLine& line) { read_line(x, line); };
  const auto write = [&](const Stencil& stencil) { write_line(stencil, y); };
  const DepthwiseTasks tasks = DepthwiseTasks::of(w, w.out_height);
  Scratch scratch(workspace_);
  const Slide slide{w, pack_filter(w, args.weight.as<float>(), scratch), read, write};
  workspace_.for_each(tasks.count(), [&](int64_t index, Workspace& own) { slide_forward(slide, tasks[index], own); });
}

void Plain::depthwise_backward(const ConvolveBackward& args) {
  const Window& w = args.window;
  if (!has_fast_depthwise(w)) return reference::Plain::depthwise_backward(args);
  const Input x{args.weight_grad != nullptr ? args.x.as<float>() : nullptr, w.channels},
      y_grad{args.y_grad.as<float>(), w.channels};
  const Output x_grad{args.x_grad.as<float>(), w.channels};
  const auto read = [&](const RingLine& line) { read_line(y_grad, line); };
  const auto write = [&](const Stencil& stencil) { write_line_backward(stencil, x, x_grad); };
  const DepthwiseTasks tasks = DepthwiseTasks::of(w, w.height);
  Scratch scratch(workspace_);
  const Sums sums(tasks.chunks.count(), w.taps(), w.channels, scratch);
  const Slide slide{w, pack_filter(w, args.weight.as<float>(), scratch), read, write};
  workspace_.for_each(tasks.count(), [&](int64_t index, Workspace& own) {
    slide_backward(slide, x ? &sums : nullptr, tasks[index], own);
  });
  if (args.weight_grad == nullptr) return;
  fill(args.weight_grad, w.taps() * w.channels, 0);
  add_weight_sums(sums, w, args.weight_grad, workspace_);
}

}  // namespace effnet::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
