#include "effnet/kernels/cpu/simd/excite.h"

#include "effnet/kernels/cpu/simd/activation.h"
#include "effnet/kernels/cpu/simd/gemm.h"
#include "effnet/kernels/formulas/elementwise.h"
#include "effnet/kernels/formulas/excite.h"

HWY_BEFORE_NAMESPACE();
namespace effnet::kernels::cpu::HWY_NAMESPACE {

void take_means(const PartialSums& sums, Range channels, float* means) {
  for_each_vector(channels, [=](int64_t c, auto lanes) {
    Vector sum = zero();
    for (int64_t part = 0; part < sums.parts; ++part) sum += lanes.load(sums.rows[part] + c);
    lanes.store(sum / splat(sums.pixels), means + c);
  });
}

// On one image the weights are read once and memory sets the speed, so threads share them by groups of channels.
void excite_sample(const Excite& excite, Activation activation, int64_t channels, int64_t sample,
                   const PartialSums& sums, Workspace& workspace) {
  const int64_t squeezed = excite.squeezed;
  float *pooled = excite.pooled + sample * channels, *gate = excite.gate + sample * channels;
  const Split groups = Split::into({0, channels}, ceil_div<int64_t>(channels, 4 * kColumnGroup), kColumnGroup);
  Scratch scratch(workspace);
  const Output shares = scratch.tile(groups.count(), squeezed);
  float* activated = scratch.take(squeezed);

  workspace.for_each(groups.count(), [&](int64_t group, Workspace& /*own*/) {
    const Range some = groups[group];
    take_means(sums, some, pooled);
    for (int64_t s = 0; s < squeezed; ++s) {
      shares[group][s] = dot(excite.reduce.value + s * channels + some.begin, pooled + some.begin, some.size());
    }
  });
  for_each_vector<1>(activation, {0, squeezed}, [&](int64_t s, auto lanes, auto activate) {
    Vector hidden = lanes.load(excite.reduce_bias.value + s);
    for (int64_t group = 0; group < groups.count(); ++group) hidden += lanes.load(shares[group] + s);
    lanes.store(hidden, excite.hidden + sample * squeezed + s);
    lanes.store(activate(hidden), activated + s);
  });
  workspace.for_each(groups.count(), [&](int64_t group, Workspace& /*own*/) {
    const Range some = groups[group];
    std::copy_n(excite.restore_bias.value + some.begin, some.size(), gate + some.begin);
    add_rows({excite.restore.value + some.begin, channels}, {activated, 1}, squeezed, gate + some.begin, some.size());
    for_each_vector(some, [=](int64_t c, auto lanes) { lanes.store(sigmoid(lanes.load(gate + c)), gate + c); });
  });
}

void excite_backward(const ProjectBackward& pass, const SampleSums& sums, Workspace& workspace) {
  const Excite& excite = pass.excite;
  const int64_t samples = pass.shape.samples, channels = pass.shape.wide, squeezed = excite.squeezed;
  Scratch scratch(workspace);
  const Output logit_grad = scratch.tile(samples, channels), squeeze_grad{pass.squeeze_grad, channels};
  const Output norm_sums = scratch.tile(samples, channels), centred_norm_sums = scratch.tile(samples, channels);
  const Output activated = scratch.tile(samples, squeezed), hidden_grad = scratch.tile(samples, squeezed);
  const Input gate{excite.gate, channels}, pooled{excite.pooled, channels}, hidden{excite.hidden, squeezed};
  const Input reduce{excite.reduce.value, channels}, restore{excite.restore.value, channels};

  workspace.for_each(samples, [&](int64_t n, Workspace& own) {
    Scratch own_scratch(own);
    const Output totals = own_scratch.tile(kExciteSums, channels);
    const Range slots = sums.slots_of(n);
    for (int kind = 0; kind < kExciteSums; ++kind) {
      take_means({sums.of_kind(kind).from(slots.begin), slots.size(), 1}, {0, channels}, totals[kind]);
    }
    const auto sums_of = [&](int64_t c) {
      return ExciteSums{totals[kGateGrad][c], totals[kG][c], totals[kGCentred][c], totals[kSlope][c],
                        totals[kSlopeCentred][c]};
    };
    for (int64_t c = 0; c < channels; ++c) logit_grad[n][c] = gate_logit_grad(sums_of(c), gate[n][c]);
    for (int64_t s = 0; s < squeezed; ++s) {
      activated[n][s] = evaluate(pass.activation, hidden[n][s]);
      hidden_grad[n][s] = slope(pass.activation, hidden[n][s]) * dot(restore[s], logit_grad[n], channels);
    }
    std::fill_n(squeeze_grad[n], channels, 0.F);
    add_rows(reduce, {hidden_grad[n], 1}, squeezed, squeeze_grad[n], channels);
    const float share = 1.F / pass.shape.pixels;
    for (int64_t c = 0; c < channels; ++c) {
      squeeze_grad[n][c] *= share;
      norm_sums[n][c] = norm_grad_sum(sums_of(c), gate[n][c], squeeze_grad[n][c]);
      centred_norm_sums[n][c] = norm_grad_centred_sum(sums_of(c), gate[n][c], squeeze_grad[n][c]);
    }
  });

  workspace.for_each(squeezed, [&](int64_t s, Workspace& /*own*/) {
    if (float* grad = excite.restore.grad)
      add_rows(logit_grad, activated.from(0, s), samples, grad + s * channels, channels);
    if (float* grad = excite.reduce.grad)
      add_rows(pooled, hidden_grad.from(0, s), samples, grad + s * channels, channels);
    if (float* grad = excite.reduce_bias.grad) {
      for (int64_t n = 0; n < samples; ++n) grad[s] += hidden_grad[n][s];
    }
  });

  workspace.for_each_range(channels, kChannelsPerTask, [&](Range some) {
    const ColumnTotals sum(norm_sums, samples, some), centred_sum(centred_norm_sums, samples, some);
    const ColumnTotals bias_grad(logit_grad, samples, some);
    for (int64_t c = some.begin; c < some.end; ++c) {
      settle_backward(pass.d_norm, c, {static_cast<double>(pass.shape.rows()), sum[c], centred_sum[c]});
      if (float* grad = excite.restore_bias.grad) grad[c] += static_cast<float>(bias_grad[c]);
    }
  });
}

}  // namespace effnet::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
