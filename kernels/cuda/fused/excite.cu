// Squeeze-excite's two dense layers, forward and backward. The formulas are in formulas/excite.h.
//
// Threads: a block for each sample, and one launch each way; see dense.cuh. The weights' gradients are sums over
//   samples, so they have a kernel of their own, on the side stream.
// Bytes: a few numbers for each sample and channel. There is no pass over D.
#include "effnet/kernels/cuda/fused/dense.cuh"
#include "effnet/kernels/cuda/fused/passes.h"
#include "effnet/kernels/formulas/excite.h"

namespace effnet::kernels::cuda::fused {
namespace {

template <class Pass>
EFFNET_DEVICE DenseMatrix excite_matrix(const Pass& pass, const Weight& weight) {
  const DenseMatrix matrix{static_cast<const real16*>(weight.rounded), pass.excite.squeezed, pass.shape.wide};
  prefetch_array(matrix.values, matrix.rows * matrix.channels);
  return matrix;
}

__global__ void __launch_bounds__(kDenseThreads, 2)
    excite_forward_kernel(ProjectForward pass, Parts<float> pooled_parts) {
  const Excite& excite = pass.excite;
  const int n = blockIdx.x, rows = excite.squeezed, channels = pass.shape.wide;
  float *const pooled = shared_array<float>(), *const activated = pooled + channels;
  const DenseMatrix reduce = excite_matrix(pass, excite.reduce), restore = excite_matrix(pass, excite.restore);
  prefetch_array(excite.reduce_bias.value, rows);
  prefetch_array(excite.restore_bias.value, channels);
  begin_dependent_work();

  gather_sample(pooled_parts, channels, pooled);
  for (int c = 4 * threadIdx.x; c < channels; c += 4 * kDenseThreads) {
    write(excite.pooled + n * channels + c, read<Four>(pooled + c));
  }
  sync_block();
  dot_rows(reduce, pooled, excite.reduce_bias.value, [&](int j, float sum, float bias) {
    excite.hidden[n * rows + j] = sum + bias;
    activated[j] = evaluate(pass.activation, sum + bias);
  });
  sync_block();
  for (int c = 4 * threadIdx.x; c < channels; c += 4 * kDenseThreads) {
    const auto bias = read<Four>(excite.restore_bias.value + c);
    Four gate = combine_rows(restore, activated, c);
#pragma unroll
    for (int i = 0; i < 4; ++i) gate[i] = sigmoid(gate[i] + bias[i]);
    write(excite.gate + n * channels + c, gate);
  }
}

// The gradient of one of the two layers: weight_grad[j][c] += sum over n of narrow[n][j] wide[n][c], and that of the
// bias on its output side. Its operands are copies, as the side stream may read nothing else. Null if all is frozen.
struct DenseGradient {
  float *narrow = nullptr, *wide = nullptr;  // [samples][squeezed] and [samples][channels]
  float *weight_grad = nullptr, *narrow_bias_grad = nullptr, *wide_bias_grad = nullptr;
};

struct ExciteGradients {
  int samples = 0, squeezed = 0, channels = 0;
  DenseGradient reduce;   // dhidden and pooled
  DenseGradient restore;  // SiLU(hidden) and dlogit
};

// norm_parts is [samples][2][channels].
__global__ void __launch_bounds__(kDenseThreads, 2)
    excite_backward_kernel(ProjectBackward pass, Parts<float> sum_parts, ExciteGradients later, float* norm_parts) {
  const Excite& excite = pass.excite;
  const int n = blockIdx.x, rows = excite.squeezed, channels = pass.shape.wide;
  const bool learns = later.reduce.wide != nullptr;
  float *const sums = shared_array<float>(), *const hidden_grad = sums + kExciteSums * channels;
  float* const logit_grad = sums;  // takes the place of the first sum
  const DenseMatrix restore = excite_matrix(pass, excite.restore), reduce = excite_matrix(pass, excite.reduce);
  prefetch_array(excite.hidden, gridDim.x * rows);
  prefetch_array(excite.pooled, gridDim.x * channels);
  prefetch_array(pass.d_norm.mean(), channels);
  begin_dependent_work();

  gather_sample(sum_parts, kExciteSums * channels, sums);
  for (int c = 4 * threadIdx.x; c < channels; c += 4 * kDenseThreads) {
    const auto gate = read<Four>(excite.gate + n * channels + c), pooled = read<Four>(excite.pooled + n * channels + c);
    auto grad = read<Four>(sums + c);
#pragma unroll
    for (int i = 0; i < 4; ++i) grad[i] = gate_logit_grad({.gate_grad = grad[i]}, gate[i]);
    write(logit_grad + c, grad);
    if (learns) {
      write(later.restore.wide + n * channels + c, grad);
      write(later.reduce.wide + n * channels + c, pooled);
    }
  }
  sync_block();
  dot_rows(restore, logit_grad, excite.hidden + n * rows, [&](int j, float sum, float hidden) {
    const float grad = sum * kernels::slope(pass.activation, hidden);
    hidden_grad[j] = grad;
    if (learns) {
      later.reduce.narrow[n * rows + j] = grad;
      later.restore.narrow[n * rows + j] = evaluate(pass.activation, hidden);
    }
  });
  sync_block();
  const float per_pixel = 1.F / pass.shape.pixels;
  for (int c = 4 * threadIdx.x; c < channels; c += 4 * kDenseThreads) {
    const auto gate = read<Four>(excite.gate + n * channels + c), mean = read<Four>(pass.d_norm.mean() + c);
    const Four squeeze_grad = combine_rows(reduce, hidden_grad, c) * per_pixel;
    const auto sum = [&](int s) { return read<Four>(sums + s * channels + c); };
    const Four g = sum(1), g_d = sum(2), slope = sum(3), slope_d = sum(4);
    Four dz_sum, dz_centred_sum;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const ExciteSums mine{.g = g[i],
                            .g_centred = g_d[i] - mean[i] * g[i],
                            .slope = slope[i],
                            .slope_centred = slope_d[i] - mean[i] * slope[i]};
      dz_sum[i] = norm_grad_sum(mine, gate[i], squeeze_grad[i]);
      dz_centred_sum[i] = norm_grad_centred_sum(mine, gate[i], squeeze_grad[i]);
    }
    write(pass.squeeze_grad + n * channels + c, squeeze_grad);
    write(norm_parts + 2 * n * channels + c, dz_sum);
    write(norm_parts + (2 * n + 1) * channels + c, dz_centred_sum);
  }
}

constexpr int kGradientRows = 4, kGradientWarps = 8, kGradientChannels = 4 * kWarpLanes;

// The grid is (128 channels, 4 rows, layer), and the warps share out the samples. A bias is a weight whose input is
// always one, so it is computed as one more row or one more channel.
__global__ void __launch_bounds__(kWarpLanes* kGradientWarps) excite_gradients_kernel(ExciteGradients job) {
  constexpr int kBatch = 4;  // samples in flight
  const DenseGradient layer = blockIdx.z == 0 ? job.reduce : job.restore;
  const int rows = job.squeezed, channels = job.channels, warp = threadIdx.x / kWarpLanes;
  const int c = blockIdx.x * kGradientChannels + 4 * lane_id(), first_row = blockIdx.y * kGradientRows;
  begin_dependent_work();

  Four sums[kGradientRows] = {};
  for (int first_sample = warp; first_sample < job.samples; first_sample += kBatch * kGradientWarps) {
    Four wide[kBatch];
    float narrow[kBatch][kGradientRows];
#pragma unroll
    for (int b = 0; b < kBatch; ++b) {
      const int n = first_sample + b * kGradientWarps;
      const bool real = n < job.samples;
      wide[b] = real && c < channels ? read<Four>(layer.wide + n * channels + c) : Four{{1}};
#pragma unroll
      for (int r = 0; r < kGradientRows; ++r) {
        narrow[b][r] = real && first_row + r < rows ? layer.narrow[n * rows + first_row + r] : static_cast<float>(real);
      }
    }
#pragma unroll
    for (int b = 0; b < kBatch; ++b) {
#pragma unroll
      for (int r = 0; r < kGradientRows; ++r) sums[r] += wide[b] * narrow[b][r];
    }
  }

  Four* const exchange = shared_array<Four>() + lane_id();  // [row][warp][lane]
#pragma unroll
  for (int r = 0; r < kGradientRows; ++r) exchange[(r * kGradientWarps + warp) * kWarpLanes] = sums[r];
  sync_block();
  if (warp >= kGradientRows) return;  // the others finish one row each
  Four total = {};
  for (int w = 0; w < kGradientWarps; ++w) total += exchange[(warp * kGradientWarps + w) * kWarpLanes];

  const int j = first_row + warp;
  const auto add_to = [&](float* grad, int at) {
    if (grad != nullptr) write(grad + at, total += read<Four>(grad + at));
  };
  if (j < rows && c < channels) add_to(layer.weight_grad, j * channels + c);
  if (j == rows && c < channels) add_to(layer.wide_bias_grad, c);
  if (j < rows && c == channels && layer.narrow_bias_grad != nullptr) layer.narrow_bias_grad[j] += total[0];
}

void launch_excite_gradients(Stream& stream, const ExciteGradients& job) {
  const dim3 grid(ceil_div(job.channels + 1, kGradientChannels), ceil_div(job.squeezed + 1, kGradientRows), 2);
  constexpr int kThreads = kWarpLanes * kGradientWarps;
  stream.launch(excite_gradients_kernel, grid, kThreads, sizeof(Four) * kGradientRows * kThreads, job);
}

__global__ void __launch_bounds__(kDenseThreads) fill_with_ones(float* to) {
  begin_dependent_work();
  to[blockIdx.x * kDenseThreads + threadIdx.x] = 1;
}

int64_t excite_backward_bytes(int64_t channels, int squeezed) {
  return (kExciteSums * channels + squeezed) * int{sizeof(float)};
}

}  // namespace

bool excite_fits(const Card& card, int channels, int squeezed) {
  return excite_backward_bytes(channels, squeezed) <= card.shared_bytes;
}

Gating gating_of(Context& context, const PointwiseShape& shape, const Excite& excite) {
  if (excite.gate != nullptr) return {shape, excite.gate};
  if (context.ones.bytes() == 0) context.ones = DeviceMemory(context.gpu, kMostChannels * sizeof(float));
  if (!context.has_ones) {
    context.gpu.launch(fill_with_ones, kMostChannels / kDenseThreads, kDenseThreads, 0, context.ones.as<float>());
    context.has_ones = !context.gpu.is_capturing();  // a graph may never be replayed
  }
  return {as_one_sample(shape), context.ones.as<float>()};
}

void excite_forward(Context& context, const ProjectForward& pass, Parts<float> pooled) {
  const int bytes = (pass.shape.wide + pass.excite.squeezed) * sizeof(float);
  context.gpu.launch(excite_forward_kernel, pass.shape.samples, kDenseThreads, bytes, pass, pooled);
}

void excite_backward(Context& context, const ProjectBackward& pass, Parts<float> sums) {
  Gpu& gpu = context.gpu;
  const Excite& excite = pass.excite;
  const int samples = pass.shape.samples, channels = pass.shape.wide;
  ExciteGradients later{.samples = samples,
                        .squeezed = excite.squeezed,
                        .channels = channels,
                        .reduce = {.weight_grad = excite.reduce.grad, .narrow_bias_grad = excite.reduce_bias.grad},
                        .restore = {.weight_grad = excite.restore.grad, .wide_bias_grad = excite.restore_bias.grad}};
  const bool learns = excite.reduce.grad != nullptr || excite.reduce_bias.grad != nullptr ||
                      excite.restore.grad != nullptr || excite.restore_bias.grad != nullptr;
  if (learns) {
    for (DenseGradient* layer : {&later.reduce, &later.restore}) {
      layer->narrow = context.side.scratch().take<float>(samples * excite.squeezed);
      layer->wide = context.side.scratch().take<float>(samples * channels);
    }
  }

  const Parts<float> norm_parts = take_parts<float>(gpu.scratch, samples, 2 * channels);
  gpu.launch(excite_backward_kernel, samples, kDenseThreads, excite_backward_bytes(channels, excite.squeezed), pass,
             sums, later, norm_parts.data);
  settle_norm_backward(gpu, pass.d_norm, norm_parts, pass.shape.rows(), Products::centred);
  if (learns) context.side.postpone([later](Stream& stream) { launch_excite_gradients(stream, later); });
}

}  // namespace effnet::kernels::cuda::fused
