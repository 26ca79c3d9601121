#include "effnet/kernels/cpu/simd/excite.h"

#include "effnet/kernels/cpu/simd/activation.h"
#include "effnet/kernels/cpu/simd/gemm.h"
#include "effnet/kernels/formulas/elementwise.h"
#include "effnet/kernels/formulas/excite.h"

HWY_BEFORE_NAMESPACE();
namespace effnet::kernels::cpu::HWY_NAMESPACE {

void excite_sample(const Excite& excite, int64_t channels, int64_t sample) {
  const float* pooled = excite.pooled + sample * channels;
  float *hidden = excite.hidden + sample * excite.squeezed, *gate = excite.gate + sample * channels;
  for (int64_t s = 0; s < excite.squeezed; ++s) {
    hidden[s] = dot(excite.reduce.value + s * channels, pooled, channels) + excite.reduce_bias.value[s];
  }
  std::copy_n(excite.restore_bias.value, channels, gate);
  for (int64_t s = 0; s < excite.squeezed; ++s) {
    add_scaled(kernels::silu(hidden[s]), excite.restore.value + s * channels, gate, channels);
  }
  for_each_vector({0, channels}, [&](int64_t c, auto lanes) { lanes.store(sigmoid(lanes.load(gate + c)), gate + c); });
}

void excite_backward(const ProjectPass& pass, const SampleSums& sums, Workspace& workspace) {
  const Excite& excite = pass.excite;
  const int64_t samples = pass.shape.samples, channels = pass.shape.wide, squeezed = excite.squeezed;
  Scratch scratch(workspace);
  const Rows<ExciteSums> totals{scratch.take<ExciteSums>(samples * channels), channels};
  const Output logit_grad{scratch.take(samples * channels), channels}, spread{pass.spread, channels};
  const Output hidden_grad{scratch.take(samples * squeezed), squeezed};
  const Input gate{excite.gate, channels}, pooled{excite.pooled, channels}, hidden{excite.hidden, squeezed};

  workspace.for_each(samples, [&](int64_t n, Workspace& /*own*/) {
    const Range slots = sums.slots_of(n);
    for (int64_t c = 0; c < channels; ++c) {
      const auto total = [&](ExciteSum kind) { return static_cast<float>(sums.total(slots, kind, c)); };
      totals[n][c] = {total(kGateGrad), total(kG), total(kGCentred), total(kSlope), total(kSlopeCentred)};
      logit_grad[n][c] = gate_logit_grad(totals[n][c], gate[n][c]);
    }
    std::fill_n(spread[n], channels, 0.F);
    for (int64_t s = 0; s < squeezed; ++s) {
      hidden_grad[n][s] = silu_slope(hidden[n][s]) * dot(excite.restore.value + s * channels, logit_grad[n], channels);
      add_scaled(hidden_grad[n][s] / pass.shape.pixels, excite.reduce.value + s * channels, spread[n], channels);
    }
  });

  workspace.for_each(squeezed, [&](int64_t s, Workspace& /*own*/) {
    for (int64_t n = 0; n < samples; ++n) {
      if (float* grad = excite.restore.grad) {
        add_scaled(kernels::silu(hidden[n][s]), logit_grad[n], grad + s * channels, channels);
      }
      if (float* grad = excite.reduce.grad) add_scaled(hidden_grad[n][s], pooled[n], grad + s * channels, channels);
      if (float* grad = excite.reduce_bias.grad) grad[s] += hidden_grad[n][s];
    }
  });

  workspace.for_each_range(channels, kChannelsPerTask, [&](Range some) {
    for (int64_t c = some.begin; c < some.end; ++c) {
      GradientMoments moments{.count = static_cast<double>(pass.shape.rows())};
      double bias_grad = 0;
      for (int64_t n = 0; n < samples; ++n) {
        moments.sum += norm_grad_sum(totals[n][c], gate[n][c], spread[n][c]);
        moments.centred_sum += norm_grad_centred_sum(totals[n][c], gate[n][c], spread[n][c]);
        bias_grad += logit_grad[n][c];
      }
      settle_backward(pass.d_norm, c, moments);
      if (float* grad = excite.restore_bias.grad) grad[c] += static_cast<float>(bias_grad);
    }
  });
}

}  // namespace effnet::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
