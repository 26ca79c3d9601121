// Batch norm with its skips and its activation. Memory sets the speed, so the gain is in the tensors that are never
// written: the normalised one, the sums, and the activation's gradient, which both backward passes work out from x.
#include "effnet/kernels/cpu/simd/activation.h"
#include "effnet/kernels/cpu/simd/kernels.h"
#include "effnet/kernels/cpu/simd/norm.h"

HWY_BEFORE_NAMESPACE();
namespace effnet::kernels::cpu::HWY_NAMESPACE {
namespace {

HWY_INLINE Vector keep_of(const float* keep, const SampleStrip& strip) {
  return splat(keep != nullptr ? keep[strip.sample] : 1);
}

// Settles the norm for g, the gradient of the activation's argument. That is also the inner skip's.
void settle_behind_activation(const NormActivateBackward& args, Workspace& workspace) {
  const int64_t channels = args.extent.channels;
  Scratch scratch(workspace);
  const GradientStatistics statistics(channels, stream_chunks(args.extent).count(), scratch);
  for_each_strip(args.extent, workspace, [&](const SampleStrip& strip) {
    for_each_vector<1>(args.activation, {0, channels}, [=](int64_t c, auto lanes, auto activate) {
      const auto stream = [&](ConstView of) {
        return Stream(rows_of(of, channels), strip.rows, c, lanes, /*whole_rows=*/true);
      };
      const auto x = stream(args.x), y_grad = stream(args.y_grad),
                 skip = stream(args.inner_skip ? args.inner_skip : args.x);
      const Column skip_grad{rows_of(args.inner_skip_grad, channels).from(strip.rows.begin, c), lanes};
      const Normalise z(args.norm, c, lanes);
      const Vector mean = lanes.load(args.norm.mean() + c), keep = keep_of(args.keep, strip);
      const auto take = [&](int64_t row, ProductSums& sums) {
        const Vector raw = x[row], sum = args.inner_skip ? z(raw) + skip[row] : z(raw);
        const Vector g = keep * y_grad[row] * activate.with_slope(sum).slope;
        if (skip_grad.rows) skip_grad.set(row, g);
        sums.add(g, raw - mean);
      };
      statistics.add(strip.chunk, c, sum_over_rows(strip.rows.size(), take));
    });
  });
  statistics.settle(args.norm, args.extent.rows(), workspace);
}

void apply_norm(const NormActivate& args, Workspace& workspace) {
  const int64_t channels = args.extent.channels;
  with_activation(args.activation, [&](auto activate) {
    for_each_strip(args.extent, workspace, [&](const SampleStrip& strip) {
      const Vector keep = keep_of(args.keep, strip);
      for_each_place(strip.rows, {0, channels}, [=](int64_t row, int64_t c, auto lanes) {
        const int64_t at = row * channels + c;
        Vector z = Normalise(args.norm, c, lanes)(lanes.load(args.x.as<float>() + at));
        if (args.inner_skip) z += lanes.load(args.inner_skip.as<float>() + at);
        const Vector outer = args.outer_skip ? lanes.load(args.outer_skip.as<float>() + at) : zero();
        lanes.store(MulAdd(keep, activate(z), outer), args.y.as<float>() + at);
      });
    });
  });
}

// Reads x and y_grad twice.
void norm_backward(const NormActivateBackward& args, Workspace& workspace) {
  const int64_t channels = args.extent.channels;
  settle_behind_activation(args, workspace);
  if (!args.x_grad) return;
  with_activation(args.activation, [&](auto activate) {
    for_each_strip(args.extent, workspace, [&](const SampleStrip& strip) {
      const Vector keep = keep_of(args.keep, strip);
      for_each_place(strip.rows, {0, channels}, [=](int64_t row, int64_t c, auto lanes) {
        const int64_t at = row * channels + c;
        const Vector x = lanes.load(args.x.as<float>() + at);
        const auto g_again = [&] {
          Vector z = Normalise(args.norm, c, lanes)(x);
          if (args.inner_skip) z += lanes.load(args.inner_skip.as<float>() + at);
          return keep * lanes.load(args.y_grad.as<float>() + at) * activate.with_slope(z).slope;
        };
        const Vector g = args.inner_skip_grad ? lanes.load(args.inner_skip_grad.as<float>() + at) : g_again();
        lanes.store(RawGradient(args.norm, c, lanes)(g, x), args.x_grad.as<float>() + at);
      });
    });
  });
}

}  // namespace

void Plain::norm_activate(const NormActivate& args) {
  if (!args.is_settled) settle_norm(args.extent, args.norm, rows_of(args.x, args.extent.channels), workspace_);
  apply_norm(args, workspace_);
}

void Plain::norm_activate_backward(const NormActivateBackward& args) { norm_backward(args, workspace_); }

void Plain::batch_norm(Extent extent, const Norm& norm, const float* x, float* y) {
  norm_activate({.extent = extent, .norm = norm, .x = {x}, .y = {y}});
}

void Plain::batch_norm_backward(Extent extent, const Norm& norm, const float* x, const float* y_grad, float* x_grad) {
  norm_backward({.extent = extent, .norm = norm, .x = {x}, .y_grad = {y_grad}, .x_grad = {x_grad}}, workspace_);
}

// A block's output is such a norm too, which the projection has already settled.
void Fused::output_forward(const OutputForward& pass) {
  apply_norm(
      {.extent = pass.extent, .norm = pass.o_norm, .x = pass.o, .outer_skip = pass.x, .keep = pass.keep, .y = pass.y},
      workspace_);
}

void Fused::output_backward(const OutputBackward& pass) {
  norm_backward({.extent = pass.extent,
                 .norm = pass.o_norm,
                 .x = pass.o,
                 .keep = pass.keep,
                 .y_grad = pass.y_grad,
                 .x_grad = pass.o_grad},
                workspace_);
}

}  // namespace effnet::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
