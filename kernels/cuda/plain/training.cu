// What surrounds the network in every training step: augmentation, dropout, the loss and the optimizer.
// The arithmetic is in kernels/formulas; these kernels only spread it over threads.
#include "effnet/kernels/cuda/plain/columns.cuh"
#include "effnet/kernels/cuda/plain/plain.h"

namespace effnet::kernels::cuda {
namespace plain {
namespace {

// A warp shares a row of logits.
struct WarpLanes {
  static constexpr int kCount = kWarpLanes;
  EFFNET_DEVICE int index() const { return lane_id(); }
  EFFNET_DEVICE float sum(float value) const { return warp_sum(value); }
  EFFNET_DEVICE float max(float value) const {
#pragma unroll
    for (int mask = kCount / 2; mask > 0; mask /= 2) value = fmaxf(value, shuffle_xor(value, mask));
    return value;
  }
};

__global__ void __launch_bounds__(kThreads) softmax_rows(const float* x, float* y, int64_t rows, int columns) {
  const int64_t row = begin_each() / kWarpLanes;
  if (row < rows) softmax_row(x + row * columns, y + row * columns, columns, WarpLanes{});
}

// Every warp adds up the rows' weights for itself, which is cheaper than one more launch.
__global__ void __launch_bounds__(kThreads, 1) loss_rows(Loss args, int warps, float* warp_losses) {
  const int warp = static_cast<int>(begin_each() / kWarpLanes);
  if (warp >= warps) return;
  float weight = 0, loss = 0;
  for (int row = lane_id(); row < args.rows; row += kWarpLanes) weight += args.row_weight(row);
  const float total_weight = warp_sum(weight);
  for (int row = warp; row < args.rows; row += warps) loss += loss_of_row(args, row, total_weight, WarpLanes{});
  if (lane_id() == 0) warp_losses[warp] = loss;
}

__global__ void __launch_bounds__(kThreads) draw_dropout(Draw draw, float rate, float* mask, int64_t count) {
  const int64_t index = begin_each();
  if (index < count) mask[index] = dropout_factor(key_of(draw), index, rate);
}

// A block stays within one image, and a thread takes several pixels, so that loading the transform pays.
constexpr int kAugmentPixels = 4;

__global__ void __launch_bounds__(kThreads) augment_images(Augment args, Divisor blocks_per_image, Divisor width) {
  const int block = blockIdx.x, n = block / blocks_per_image;
  const int first = block % blocks_per_image * kAugmentPixels * kThreads + threadIdx.x;
  begin_dependent_work();
  const ImageTransform transform = args.transforms[n];
#pragma unroll
  for (int i = 0; i < kAugmentPixels; ++i) {
    const int pixel = first + i * kThreads, row = pixel / width;
    if (row < args.height) augment_pixel(args, transform, n, row, pixel - row * args.width);
  }
}

// One column, whose rows are four gradients each.
struct GradientNormJob {
  using Total = Sums<1>;
  static constexpr int kRun = 8;
  Update args;

  EFFNET_DEVICE Total partial(int64_t /*column*/, Rows rows) const {
    float sum = 0;
#pragma unroll 8
    for (int64_t row = rows.first; row < rows.end; row += rows.step) {
      const auto g = load<4>(args.gradients + 4 * row);
      sum += g[0] * g[0] + g[1] * g[1] + g[2] * g[2] + g[3] * g[3];
    }
    return {{sum}};
  }
  EFFNET_DEVICE void finish(int64_t /*column*/, const Total& total) const {
    begin_update(args.rule, *args.state, total.value[0]);
  }
};

template <class Rule>
__global__ void __launch_bounds__(kThreads) update_weights(Update args) {
  const int64_t index = 4 * begin_each();
  if (index >= args.count) return;
  const UpdateStep step = args.step_at(index);
  const auto gradients = load<4>(args.gradients + index);
  auto weights = load<4>(args.weights + index), first = load<4>(args.first + index);
  auto second = Rule::kHasSecond ? load<4>(args.second + index) : Packet<float, 4>{};
  if (is_refused(step)) return;
#pragma unroll
  for (int i = 0; i < 4; ++i) Rule()(step, gradients[i] * step.gradient_scale, weights[i], first[i], second[i]);
  store(args.weights + index, weights);
  store(args.first + index, first);
  if (Rule::kHasSecond) store(args.second + index, second);
}

}  // namespace
}  // namespace plain

void CudaPlainKernels::softmax(const float* x, float* y, int64_t rows, int columns) {
  plain::launch_each(gpu_, plain::softmax_rows, rows * kWarpLanes, x, y, rows, columns);
}

void CudaPlainKernels::loss(const Loss& args) {
  constexpr int kMaxWarps = 1024;
  const int warps = std::min(args.rows, gpu_.forced_variant < 0 ? kMaxWarps : 3);
  float* const warp_losses = gpu_.scratch.reset().take<float>(warps);
  plain::launch_each(gpu_, plain::loss_rows, int64_t{warps} * kWarpLanes, args, warps, warp_losses);
  plain::sum_columns(
      gpu_, {.op = Reduction::sum, .outer = 1, .length = warps, .inner = 1, .x = {warp_losses}, .y = args.loss});
}

void CudaPlainKernels::dropout_mask(Draw draw, float rate, float* mask, int64_t count) {
  plain::launch_each(gpu_, plain::draw_dropout, count, draw, rate, mask, count);
}

void CudaPlainKernels::augment(const Augment& args) {
  using namespace plain;
  const int blocks_per_image = ceil_div(args.height * args.width, kAugmentPixels * kThreads);
  gpu_.launch(augment_images, args.batch * blocks_per_image, kThreads, 0, args, Divisor(blocks_per_image),
              Divisor(args.width));
}

void CudaPlainKernels::update(const Update& args) {
  gpu_.scratch.reset();
  plain::reduce_columns(gpu_, plain::GradientNormJob{args}, {.columns = 1, .rows = args.count / 4, .adjacent = 1});
  with_rule(args.rule.kind,
            [&](auto rule) { plain::launch_each(gpu_, plain::update_weights<decltype(rule)>, args.count / 4, args); });
}

}  // namespace effnet::kernels::cuda
