// Max and average pooling, a vector of channels at a time. See formulas/pool.h for the definitions.
//
// Backward walks the outputs and adds each one's gradient to its window. Windows overlap, so a task owns some channels
// of a whole image.
#include "effnet/kernels/cpu/simd/gemm.h"
#include "effnet/kernels/cpu/simd/kernels.h"

HWY_BEFORE_NAMESPACE();
namespace effnet::kernels::cpu::HWY_NAMESPACE {
namespace {

// Calls visit(pixel of the image) for each pixel under the window.
template <class Visit>
HWY_INLINE void for_each_pixel(const PoolPatch& patch, int64_t width, const Visit& visit) {
  for (int64_t row = patch.top; row < patch.bottom; ++row) {
    for (int64_t column = patch.left; column < patch.right; ++column) visit(row * width + column);
  }
}

// The first of the largest pixels, and its number within the window.
struct Largest {
  Vector value, place;
};

template <class Values>
HWY_INLINE Largest largest_of(const PoolPatch& patch, int64_t width, Values x) {
  Largest best{x[patch.top * width + patch.left], zero()};
  Vector place = zero();
  for_each_pixel(patch, width, [&](int64_t pixel) {
    const auto better = Or(x[pixel] > best.value, IsNaN(x[pixel]));
    best = {IfThenElse(better, x[pixel], best.value), IfThenElse(better, place, best.place)};
    place += splat(1);
  });
  return best;
}

}  // namespace

void Plain::pool(const Pool& pool, ConstView x, View y) {
  const Window& w = pool.window;
  workspace_.for_each(int64_t{w.batch} * w.out_height, [&](int64_t line, Workspace& /*own*/) {
    for (int j = 0; j < w.out_width; ++j) {
      const PoolPatch patch(w, x.as<float>(), line / w.out_height, line % w.out_height, j, 0);
      float* out = y.as<float>() + (line * w.out_width + j) * w.channels;
      for_each_vector({0, w.channels}, [&](int64_t c, auto lanes) {
        const Column values{Input{patch.plane + c, w.channels}, lanes};
        if (pool.kind == PoolKind::max) return lanes.store(largest_of(patch, w.width, values).value, out + c);
        Vector sum = zero();
        for_each_pixel(patch, w.width, [&](int64_t pixel) { sum += values[pixel]; });
        lanes.store(sum / splat(patch.divisor(pool)), out + c);
      });
    }
  });
}

void Plain::pool_backward(const Pool& pool, ConstView x, ConstView y_grad, View x_grad) {
  const Window& w = pool.window;
  const Split groups = Split::into({0, w.channels}, ceil_div<int64_t>(kTasks, w.batch), 64);
  workspace_.for_each(w.batch * groups.count(), [&](int64_t task, Workspace& /*own*/) {
    const int64_t sample = task / groups.count(), pixels = w.output().pixels;
    const Range channels = groups[task % groups.count()];
    const Output image = Output{x_grad.as<float>(), w.channels}.from(sample * w.input().pixels);
    for (int64_t pixel = 0; pixel < w.input().pixels; ++pixel) {
      std::fill_n(image[pixel] + channels.begin, channels.size(), 0.F);
    }
    for (int at = 0; at < pixels; ++at) {
      const PoolPatch patch(w, x.as<float>(), sample, at / w.out_width, at % w.out_width, 0);
      for_each_vector(channels, [&](int64_t c, auto lanes) {
        const Vector grad = lanes.load(y_grad.as<float>() + (sample * pixels + at) * w.channels + c);
        const Column sums{image.from(0, c), lanes};
        if (pool.kind != PoolKind::max) {
          const Vector share = grad / splat(patch.divisor(pool));
          return for_each_pixel(patch, w.width, [&](int64_t pixel) { sums.set(pixel, sums[pixel] + share); });
        }
        Vector distance = largest_of(patch, w.width, Column{Input{patch.plane + c, w.channels}, lanes}).place;
        for_each_pixel(patch, w.width, [&](int64_t pixel) {
          sums.set(pixel, sums[pixel] + IfThenElseZero(distance == zero(), grad));
          distance -= splat(1);
        });
      });
    }
  });
}

}  // namespace effnet::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
