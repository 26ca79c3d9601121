// Squeeze-excite, and the gradient that reaches the depthwise output D through it. With z = scale D + shift:
//
//   pooled = mean over pixels of SiLU(z)
//   hidden = reduce pooled + reduce_bias
//   gate   = sigmoid(restore^T SiLU(hidden) + restore_bias),    and the projection reads A = SiLU(z) gate
//
// z reaches the loss twice, directly and through the gate:
//
//   dlogit       = gate (1 - gate) sum over pixels of dA SiLU(z)
//   dhidden      = SiLU'(hidden) restore dlogit
//   squeeze_grad = reduce^T dhidden / pixels,          each pixel's equal share of the gradient of `pooled`
//   dz           = gate G + squeeze_grad SiLU'(z),     where G = dA SiLU'(z)
//
// D's batch norm needs sums of dz, but squeeze_grad is known only after all of a sample's pixels have been seen. As dz
// is linear in gate and squeeze_grad, five sums for each sample and channel are enough, and D is not read again.
#pragma once

#include "effnet/kernels/view.h"

namespace effnet::kernels {

// Over the pixels of one sample and channel.
struct ExciteSums {
  float gate_grad = 0;      // dA SiLU(z)
  float g = 0;              // G
  float g_centred = 0;      // G (D - mean)
  float slope = 0;          // SiLU'(z)
  float slope_centred = 0;  // SiLU'(z) (D - mean)
};

EFFNET_HOST_DEVICE float gate_logit_grad(const ExciteSums& sums, float gate) {
  return sums.gate_grad * gate * (1 - gate);
}

// This sample's share of the sum of dz.
EFFNET_HOST_DEVICE float norm_grad_sum(const ExciteSums& sums, float gate, float squeeze_grad) {
  return gate * sums.g + squeeze_grad * sums.slope;
}

// This sample's share of the sum of dz (D - mean).
EFFNET_HOST_DEVICE float norm_grad_centred_sum(const ExciteSums& sums, float gate, float squeeze_grad) {
  return gate * sums.g_centred + squeeze_grad * sums.slope_centred;
}

}  // namespace effnet::kernels
