// Batch norm's arithmetic for one channel. The passes over the tensor x belong to its writer and its readers; to
// "settle" a norm is to turn their sums over the M values of each channel into the constants below.
//
//   forward    z = scale x + shift,    scale = gamma / deviation,  shift = beta - mean scale
//   backward   dx = scale g + via_variance x + via_mean,    for g = dL/dz
//              dbeta = sum g,  dgamma = sum g (x - mean) / deviation
//
// A value x reaches the loss in three ways: through its own z, through the batch's variance, and through the batch's
// mean. Each gives one term of dx. Stored statistics do not depend on x, so with them only the first term is left.
//
// In published networks a channel's mean reaches 78 deviations, where sum(x^2) / M - mean^2 in fp32 is off by several
// percent. So sums are taken about a pivot near the mean, over short fixed chunks that are then added in fp64.
#pragma once

#include <cmath>

#include "effnet/kernels/view.h"

namespace effnet::kernels {

struct Norm {
  static constexpr int kRows = 6;

  int channels = 0;        // 0 for a norm that is left out
  bool use_batch = false;  // take the statistics from this batch, and update the running ones
  float momentum = 0.1F, epsilon = 1e-5F;
  const float *gamma = nullptr, *beta = nullptr;
  float *running_mean = nullptr, *running_variance = nullptr;
  float *gamma_grad = nullptr, *beta_grad = nullptr;  // added to; may be null
  float* constants = nullptr;                         // [kRows][channels], from the forward to the backward pass
  const float* changing_momentum = nullptr;           // replaces `momentum`, and may change between a graph's replays

  EFFNET_HOST_DEVICE explicit operator bool() const { return channels != 0; }
  EFFNET_HOST_DEVICE float current_momentum() const {
    return changing_momentum != nullptr ? *changing_momentum : momentum;
  }
  EFFNET_HOST_DEVICE float* scale() const { return constants; }
  EFFNET_HOST_DEVICE float* shift() const { return constants + channels; }
  EFFNET_HOST_DEVICE float* via_variance() const { return constants + 2 * channels; }
  EFFNET_HOST_DEVICE float* via_mean() const { return constants + 3 * channels; }
  EFFNET_HOST_DEVICE float* mean() const { return constants + 4 * channels; }
  EFFNET_HOST_DEVICE float* inverse_deviation() const { return constants + 5 * channels; }
};

// The sums of (x - pivot) and of its square over `count` values.
struct Moments {
  double count = 0, pivot = 0, sum = 0, sum_of_squares = 0;
};

// `moments` is ignored unless norm.use_batch.
EFFNET_HOST_DEVICE void settle_forward(const Norm& norm, int c, const Moments& moments) {
  float mean = norm.running_mean[c], variance = norm.running_variance[c];
  if (norm.use_batch) {
    const double offset = moments.sum / moments.count;
    const double batch_variance = moments.sum_of_squares / moments.count - offset * offset;
    const float running_mean = mean, running_variance = variance, momentum = norm.current_momentum();
    mean = static_cast<float>(moments.pivot + offset);
    variance = batch_variance < 0 ? 0 : static_cast<float>(batch_variance);  // lets a NaN through
    const float unbias = moments.count > 1 ? static_cast<float>(moments.count / (moments.count - 1)) : 1;
    if (std::isfinite(variance)) {  // a step that has overflowed is refused, and must leave nothing behind
      norm.running_mean[c] = (1 - momentum) * running_mean + momentum * mean;
      norm.running_variance[c] = (1 - momentum) * running_variance + momentum * variance * unbias;
    }
  }
  const float inverse_deviation = 1 / sqrtf(variance + norm.epsilon), scale = norm.gamma[c] * inverse_deviation;
  norm.scale()[c] = scale;
  norm.shift()[c] = norm.beta[c] - mean * scale;
  norm.mean()[c] = mean;
  norm.inverse_deviation()[c] = inverse_deviation;
}

// The sums of g and of g (x - mean) over `count` values.
struct GradientMoments {
  double count = 0, sum = 0, centred_sum = 0;
};

EFFNET_HOST_DEVICE void settle_backward(const Norm& norm, int c, const GradientMoments& moments) {
  const double scale = norm.scale()[c], inverse_deviation = norm.inverse_deviation()[c];
  const double beta_grad = moments.sum, gamma_grad = moments.centred_sum * inverse_deviation;
  if (norm.beta_grad != nullptr) norm.beta_grad[c] += static_cast<float>(beta_grad);
  if (norm.gamma_grad != nullptr) norm.gamma_grad[c] += static_cast<float>(gamma_grad);
  const double share = norm.use_batch ? scale / moments.count : 0;
  const double via_variance = -share * gamma_grad * inverse_deviation;
  norm.via_variance()[c] = static_cast<float>(via_variance);
  // The mean is subtracted from x, and is also a part of the variance, sum(x^2) / M - mean^2.
  norm.via_mean()[c] = static_cast<float>(-share * beta_grad - via_variance * norm.mean()[c]);
}

// dx, once the norm's gradient is settled. The fast kernels compute the same from constants that they keep in
// registers.
EFFNET_HOST_DEVICE float norm_input_grad(const Norm& norm, int c, float x, float g) {
  const float direct = norm.scale()[c] * g, via_variance = norm.via_variance()[c] * x, via_mean = norm.via_mean()[c];
  return direct + (via_variance + via_mean);
}

}  // namespace effnet::kernels
