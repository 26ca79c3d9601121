// The depthwise passes of training: the sliding of depthwise.h, with the norms and SiLU on the way in and out.
//
//   forward    A = SiLU(z(E)) enters the ring; D leaves it, with its statistics        reads E, writes D
//   backward   dD enters the ring; both gradients; dz(E) = dA SiLU'(z(E)), with sums   reads G, D, E, writes dz(E)
#include "effnet/kernels/cpu/simd/activation.h"
#include "effnet/kernels/cpu/simd/kernels.h"
#include "effnet/kernels/cpu/simd/norm.h"

HWY_BEFORE_NAMESPACE();
namespace effnet::kernels::cpu::HWY_NAMESPACE {
namespace {

void activate_line(const Norm& norm, Activation activation, Input all_e, const RingLine& line) {
  for_each_vector(activation, line.channels, [=](int64_t c, auto lanes, auto activate) {
    const Normalise z(norm, c, lanes);
    const Stream e = line.stream(all_e, c, lanes);
    const Column a = line.column(c);
    for (int64_t j = 0; j < line.rows.size(); ++j) a.set(j, activate(z(e[j])));
  });
}

void write_d(const Stencil& stencil, Output all_d, const Statistics& statistics, int64_t chunk) {
  convolve_line(stencil, [=, line = Line(stencil)](int64_t c, auto lanes, auto convolved) {
    const Vector pivot = statistics.pivot(chunk, c);
    const Stream d = line.stream(all_d, c, lanes);
    ProductSums sums;
    convolved.for_each([&](int64_t j, Vector value) {
      d.set(j, value);
      sums.add_square(value - pivot);
    });
    statistics.add(chunk, c, line.rows.size(), sums);
  });
}

// dD = scale (gate G + squeeze_grad SiLU'(z(D))) + via_variance D + via_mean
void form_d_grad(const DepthwiseBackward& pass, const RingLine& line) {
  const int64_t channels = pass.window.channels;
  const Input all_g = rows_of(pass.g, channels), all_d = rows_of(pass.d, channels);
  const Input gates{pass.gate, channels}, squeeze_grads{pass.squeeze_grad, channels};
  for_each_vector(pass.activation, line.channels, [=, norm = pass.d_norm](int64_t c, auto lanes, auto activate) {
    const RawGradient raw(norm, c, lanes);
    const Stream g = line.stream(all_g, c, lanes), d = line.stream(all_d, c, lanes);
    const Column d_grad = line.column(c);
    if (!gates) {
      for (int64_t j = 0; j < line.rows.size(); ++j) d_grad.set(j, raw(g[j], d[j]));
      return;
    }
    const Normalise z(norm, c, lanes);
    const Vector gate = raw.scale * lanes.load(gates[line.sample] + c);
    const Vector squeeze_grad = raw.scale * lanes.load(squeeze_grads[line.sample] + c);
    for (int64_t j = 0; j < line.rows.size(); ++j) {
      const Vector value = d[j], direct = MulAdd(gate, g[j], MulAdd(raw.via_variance, value, raw.via_mean));
      d_grad.set(j, MulAdd(squeeze_grad, activate.with_slope(z(value)).slope, direct));
    }
  });
}

// A pixel's register holds dA, and then A for the weight's gradient.
template <class Activate>
void write_normed_e_grad(const Stencil& stencil, const DepthwiseBackward& pass, Activate activate,
                         const GradientStatistics& statistics, int64_t chunk) {
  const Input all_e = rows_of(pass.e, pass.window.channels);
  const Output all_normed_e_grad = rows_of(pass.normed_e_grad, pass.window.channels);
  convolve_line_backward(stencil, [=, line = Line(stencil), norm = pass.e_norm](int64_t c, auto lanes, auto convolved) {
    const Normalise z(norm, c, lanes);
    const Vector mean = lanes.load(norm.mean() + c);
    const Stream e = line.stream(all_e, c, lanes);
    const Stream normed_e_grad = line.stream(all_normed_e_grad, c, lanes);
    ProductSums sums;
    convolved.for_each([&](int64_t j, Vector a_grad) {
      const Vector value = e[j];
      const Activated a = activate.with_slope(z(value));
      const Vector g = a_grad * a.slope;
      normed_e_grad.set(j, g);
      sums.add(g, value - mean);
      return a.value;
    });
    statistics.add(chunk, c, sums);
  });
}

}  // namespace

void Fused::depthwise_forward(const DepthwiseForward& pass) {
  const Window& w = pass.window;
  const Input e = rows_of(pass.e, w.channels);
  const Output d = rows_of(pass.d, w.channels);
  const DepthwiseTasks tasks = DepthwiseTasks::of(w, w.out_height);
  Scratch scratch(workspace_);
  const float* filter = pack_filter(w, pass.weight.value, scratch);
  const Statistics statistics(pass.d_norm.channels, tasks.chunks.count(), scratch);

  workspace_.for_each(tasks.count(), [&](int64_t index, Workspace& own) {
    const DepthwiseTask task = tasks[index];
    const auto read = [&](const RingLine& line) {
      pass.e_norm ? activate_line(pass.e_norm, pass.activation, e, line) : read_line(e, line);
    };
    const auto write = [&](const Stencil& stencil) {
      if (!pass.d_norm.use_batch) return write_line(stencil, d);
      if (stencil.rows.begin > task.lines.begin * w.out_width) return write_d(stencil, d, statistics, task.chunk);
      // A task's first line sets the pivot, so its statistics are taken after it is written.
      write_line(stencil, d);
      statistics.add(task.chunk, d, stencil.rows, stencil.channels);
    };
    slide_forward({w, filter, read, write}, task, own);
  });
  statistics.settle(pass.d_norm, workspace_);
}

void Fused::depthwise_backward(const DepthwiseBackward& pass) {
  const Window& w = pass.window;
  const DepthwiseTasks tasks = DepthwiseTasks::of(w, w.height);
  Scratch scratch(workspace_);
  const float* filter = pack_filter(w, pass.weight.value, scratch);
  const GradientStatistics statistics(pass.e_norm.channels, tasks.chunks.count(), scratch);
  const Sums weight_sums(tasks.chunks.count(), w.taps(), w.channels, scratch);

  workspace_.for_each(tasks.count(), [&](int64_t index, Workspace& own) {
    const DepthwiseTask task = tasks[index];
    const auto read = [&](const RingLine& line) { form_d_grad(pass, line); };
    const auto write = [&](const Stencil& stencil) {
      if (!pass.e_norm)
        return write_line_backward(stencil, rows_of(pass.e, w.channels), rows_of(pass.normed_e_grad, w.channels));
      with_activation(pass.activation,
                      [&](auto activate) { write_normed_e_grad(stencil, pass, activate, statistics, task.chunk); });
    };
    slide_backward({w, filter, read, write}, pass.weight.grad != nullptr ? &weight_sums : nullptr, task, own);
  });
  if (pass.e_norm) statistics.settle(pass.e_norm, w.input().rows(), workspace_);
  if (pass.weight.grad != nullptr) add_weight_sums(weight_sums, w, pass.weight.grad, workspace_);
}

}  // namespace effnet::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
