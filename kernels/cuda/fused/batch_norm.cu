// Settles a batch norm: adds the partial sums that a convolution left, in fp64, and applies formulas/batch_norm.h.
//
// Backward, most kernels sum g x and leave the mean to be taken out here. That costs the digits of mean / deviation
// once, not twice as in the variance, so it stays far below 16-bit rounding and saves them an instruction a value.
//
// Threads: a block owns 4 channels. Eight neighbouring threads read their 2 x 4 sums; such groups share out the parts.
// Bytes: the parts, once, from L2. A step has a hundred of these kernels in a chain, so what counts is their latency.
#include <algorithm>

#include "effnet/kernels/cuda/fused/sums.h"
#include "effnet/kernels/cuda/fused/values.cuh"

namespace effnet::kernels::cuda::fused {
namespace {

constexpr int kMostNormThreads = 1024;

// Threads 0 to 3 return the two totals of their channel.
template <class Number>
EFFNET_DEVICE Packet<double, 2> add_norm_parts(Parts<Number> parts, int channels, int channel) {
  constexpr int kBatch = 8;  // loads in flight
  const int groups = blockDim.x / 8, column = ((threadIdx.x & 4) != 0 ? channels : 0) + channel;
  double sum = 0;
  for (int first = threadIdx.x / 8; first < parts.count; first += kBatch * groups) {
    Number loaded[kBatch] = {};
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      const int part = first + i * groups;
      if (part < parts.count) loaded[i] = parts.data[int64_t{part} * parts.stride + column];
    }
#pragma unroll
    for (const Number part : loaded) sum += part;
  }

  const auto add_groups_of_warp = [&] {
    sum += shuffle_xor(sum, 8);
    sum += shuffle_xor(sum, 16);
  };
  add_groups_of_warp();
  if (blockDim.x > kWarpLanes) {
    double* const of_warps = shared_array<double>();
    if (lane_id() < 8) of_warps[threadIdx.x / kWarpLanes * 8 + lane_id()] = sum;
    sync_block();
    if (threadIdx.x >= kWarpLanes) return {};
    sum = 0;
    for (unsigned i = lane_id(); i < blockDim.x / 4; i += kWarpLanes) sum += of_warps[i];
    add_groups_of_warp();
  }
  return {{sum, shuffle_xor(sum, 4)}};
}

// One channel of a norm, in registers. Given the norm itself, the formulas would wait for memory several times in a
// row, once the sums are known. This way everything is asked for at once, along with the parts.
struct NormChannel {
  float momentum, gamma, beta, running_mean, running_variance, gamma_grad, beta_grad, constants[Norm::kRows];

  EFFNET_DEVICE Norm like(Norm norm) {
    norm.channels = 1;
    norm.changing_momentum = &momentum;
    norm.gamma = &gamma;
    norm.beta = &beta;
    norm.running_mean = &running_mean;
    norm.running_variance = &running_variance;
    norm.gamma_grad = &gamma_grad;
    norm.beta_grad = &beta_grad;
    norm.constants = constants;
    return norm;
  }
};

__global__ void __launch_bounds__(kMostNormThreads) settle_forward_kernel(Norm norm, Parts<double> parts, double rows) {
  const int c = blockIdx.x * 4 + threadIdx.x % 4;
  const bool settles = threadIdx.x < 4;
  if (settles) {
    prefetch_to_l2(norm.gamma + c);
    prefetch_to_l2(norm.beta + c);
    prefetch_to_l2(norm.running_mean + c);
    prefetch_to_l2(norm.running_variance + c);
    if (norm.changing_momentum != nullptr) prefetch_to_l2(norm.changing_momentum);
  }
  begin_dependent_work();

  NormChannel channel = {};
  if (settles) {
    channel = {norm.current_momentum(), norm.gamma[c], norm.beta[c], norm.running_mean[c], norm.running_variance[c]};
  }
  const Packet<double, 2> sums = add_norm_parts(parts, norm.channels, c);
  if (!settles) return;

  const Norm mine = channel.like(norm);
  settle_forward(mine, 0, {.count = rows, .pivot = 0, .sum = sums[0], .sum_of_squares = sums[1]});
  norm.scale()[c] = *mine.scale();
  norm.shift()[c] = *mine.shift();
  norm.mean()[c] = *mine.mean();
  norm.inverse_deviation()[c] = *mine.inverse_deviation();
  if (norm.use_batch) {
    norm.running_mean[c] = channel.running_mean;
    norm.running_variance[c] = channel.running_variance;
  }
}

__global__ void __launch_bounds__(kMostNormThreads)
    settle_backward_kernel(Norm norm, Parts<float> parts, double rows, Products products) {
  const int c = blockIdx.x * 4 + threadIdx.x % 4;
  const bool settles = threadIdx.x < 4;
  if (settles) {
    prefetch_to_l2(norm.mean() + c);
    prefetch_to_l2(norm.inverse_deviation() + c);
    if (norm.gamma_grad != nullptr) prefetch_to_l2(norm.gamma_grad + c);
    if (norm.beta_grad != nullptr) prefetch_to_l2(norm.beta_grad + c);
  }
  begin_dependent_work();

  NormChannel channel = {};
  const Norm mine = channel.like(norm);
  if (settles) {
    *mine.scale() = norm.scale()[c];
    *mine.mean() = norm.mean()[c];
    *mine.inverse_deviation() = norm.inverse_deviation()[c];
    if (norm.gamma_grad != nullptr) channel.gamma_grad = norm.gamma_grad[c];
    if (norm.beta_grad != nullptr) channel.beta_grad = norm.beta_grad[c];
  }
  const Packet<double, 2> sums = add_norm_parts(parts, norm.channels, c);
  if (!settles) return;

  const double centred_sum = products == Products::centred ? sums[1] : sums[1] - *mine.mean() * sums[0];
  settle_backward(mine, 0, {.count = rows, .sum = sums[0], .centred_sum = centred_sum});
  norm.via_variance()[c] = *mine.via_variance();
  norm.via_mean()[c] = *mine.via_mean();
  if (norm.gamma_grad != nullptr) norm.gamma_grad[c] = channel.gamma_grad;
  if (norm.beta_grad != nullptr) norm.beta_grad[c] = channel.beta_grad;
}

// About eight parts a thread.
template <class Kernel, class Number, class... Rest>
void launch_settle(Gpu& gpu, Kernel kernel, const Norm& norm, Parts<Number> parts, int64_t rows, Rest... rest) {
  const int threads = std::clamp(round_up(parts.count, kWarpLanes), kWarpLanes, kMostNormThreads);
  gpu.launch(kernel, norm.channels / 4, threads, threads / 4 * sizeof(double), norm, parts, static_cast<double>(rows),
             rest...);
}

}  // namespace

void settle_norm_forward(Gpu& gpu, const Norm& norm, Parts<double> parts, int64_t rows) {
  if (!norm.use_batch) parts = {};
  launch_settle(gpu, settle_forward_kernel, norm, parts, rows);
}

void settle_norm_backward(Gpu& gpu, const Norm& norm, Parts<float> parts, int64_t rows, Products products) {
  if (!needs_gradient_sums(norm)) parts = {};
  launch_settle(gpu, settle_backward_kernel, norm, parts, rows, products);
}

}  // namespace effnet::kernels::cuda::fused
