// The depthwise passes of training: the sliding of depthwise.h, with the norms and SiLU on the way in and out.
//
//   forward    A = SiLU(z(E)) enters the ring; D leaves it, with its statistics              reads E, writes D
//   backward   dD enters the ring; both gradients; G1 = dA SiLU'(z(E)), with its sums        reads G, D, E, writes G1
#include "effnet/kernels/cpu/simd/activation.h"
#include "effnet/kernels/cpu/simd/kernels.h"
#include "effnet/kernels/cpu/simd/norm.h"

HWY_BEFORE_NAMESPACE();
namespace effnet::kernels::cpu::HWY_NAMESPACE {
namespace {

void activate_line(const Norm& norm, Input all_e, const Line& line) {
  for_each_vector<kChannelMultiple>(line.channels, [=](int64_t c, auto lanes) {
    const Normalise z(norm, c, lanes);
    const Stream e(all_e, line.rows, c, lanes, all_e.stride <= kWidestGroup);
    const Column a = line.column(c);
    for (int64_t j = 0; j < line.rows.size(); ++j) a.set(j, silu(z(e[j])));
  });
}

HWY_INLINE Column<float> slopes_of(const Line& line, float* slopes, int64_t channel) {
  return {{slopes + (channel - line.channels.begin) * line.rows.size(), kLanes}};
}

void activate_line_with_slopes(const Norm& norm, Input all_e, const Line& line, float* slopes) {
  for_each_vector<kChannelMultiple>(line.channels, [=](int64_t c, auto lanes) {
    const Normalise z(norm, c, lanes);
    const Stream e(all_e, line.rows, c, lanes, all_e.stride <= kWidestGroup);
    const Column a = line.column(c), slope = slopes_of(line, slopes, c);
    for (int64_t j = 0; j < line.rows.size(); ++j) {
      const Activated activated = silu_with_slope(z(e[j]));
      a.set(j, activated.value);
      slope.set(j, activated.slope);
    }
  });
}

// dD = p (gate G + spread SiLU'(z(D))) + r D + t
void form_d_grad(const DepthwisePass& pass, const Line& line) {
  const int64_t channels = pass.window.channels;
  const Input all_g = rows_of(pass.g, channels), all_d = rows_of(pass.d, channels);
  const float *gates = pass.gate + line.sample * channels, *spreads = pass.spread + line.sample * channels;
  for_each_vector<kChannelMultiple>(line.channels, [=, norm = pass.d_norm](int64_t c, auto lanes) {
    const Normalise z(norm, c, lanes);
    const RawGradient raw(norm, c, lanes);
    const Vector gate = raw.p * lanes.load(gates + c);
    const Vector spread = raw.p * lanes.load(spreads + c);
    const Column g{all_g.from(line.rows.begin, c), lanes};
    const Stream d(all_d, line.rows, c, lanes, all_d.stride <= kWidestGroup);
    const Column d_grad = line.column(c);
    for (int64_t j = 0; j < line.rows.size(); ++j) {
      const Vector value = d[j], direct = MulAdd(gate, g[j], MulAdd(raw.r, value, raw.t));
      d_grad.set(j, MulAdd(spread, silu_with_slope(z(value)).slope, direct));
    }
  });
}

}  // namespace

void Fused::depthwise_forward(const DepthwisePass& pass) {
  const Window& w = pass.window;
  const Input e = rows_of(pass.e, w.channels);
  const Output d = rows_of(pass.d, w.channels);
  const DepthwiseTasks tasks = DepthwiseTasks::of(w, w.out_height);
  Scratch scratch(workspace_);
  const float* filter = pack_filter(w, pass.weight.value, scratch);
  const Statistics statistics(pass.d_norm.channels, tasks.chunks.count(), scratch);

  workspace_.for_each(tasks.count(), [&](int64_t index, Workspace& own) {
    const DepthwiseTask task = tasks[index];
    const auto read = [&](const Line& line) { pass.e_norm ? activate_line(pass.e_norm, e, line) : read_line(e, line); };
    const auto write = [&](const Line& line) {
      if (!pass.d_norm.use_batch) return write_line(line, d);
      for_each_vector<kChannelMultiple>(line.channels, [=, chunk = task.chunk](int64_t c, auto lanes) {
        const Column out{d.from(line.rows.begin, c), lanes};
        statistics.add(chunk, c, line.column(c), line.rows.size(), [=](int64_t j, Vector value) { out.set(j, value); });
      });
    };
    slide(DepthwiseForward{w, filter, read, write, d}, task, own);
  });
  statistics.settle(pass.d_norm, workspace_);
}

void Fused::depthwise_backward(const DepthwisePass& pass) {
  const Window& w = pass.window;
  const Input all_e = rows_of(pass.e, w.channels);
  const Output all_g1 = rows_of(pass.g1, w.channels);
  const DepthwiseTasks tasks = DepthwiseTasks::of(w, w.height);
  Scratch scratch(workspace_);
  const float* filter = pack_filter(w, pass.weight.value, scratch);
  const GradientStatistics statistics(pass.e_norm.channels, tasks.chunks.count(), scratch);
  const Sums weight_sums(tasks.chunks.count(), w.taps(), w.channels, scratch);

  workspace_.for_each(tasks.count(), [&](int64_t index, Workspace& own) {
    const DepthwiseTask task = tasks[index];
    Scratch own_scratch(own);
    float* slopes = own_scratch.take(round_up(task.channels.size(), kLanes) * w.width);
    const auto read_d_grad = [&](const Line& line) { form_d_grad(pass, line); };
    const auto read_a = [&](const Line& line) {
      pass.e_norm ? activate_line_with_slopes(pass.e_norm, all_e, line, slopes) : read_line(all_e, line);
    };
    const auto write_g1 = [&](const Line& line) {
      if (!pass.e_norm) return write_line(line, all_g1);
      const float* means = pass.e_norm.mean();
      for_each_vector<kChannelMultiple>(line.channels, [=](int64_t c, auto lanes) {
        const Vector mean = lanes.load(means + c);
        const Column a_grad = line.column(c), slope = slopes_of(line, slopes, c);
        const Column e{all_e.from(line.rows.begin, c), lanes};
        const Column g1{all_g1.from(line.rows.begin, c), lanes};
        const auto take = [&](int64_t j, ProductSums& sums) {
          const Vector g = a_grad[j] * slope[j];
          sums.add(g, e[j] - mean);
          g1.set(j, g);
        };
        statistics.add(task.chunk, c, sum_over_rows(line.rows.size(), take));
      });
    };
    slide(DepthwiseBackward{.window = w,
                            .filter = filter,
                            .read_dy = read_d_grad,
                            .read_x = read_a,
                            .write_dx = write_g1,
                            .dy = rows_of(pass.g, w.channels),
                            .dx = all_g1,
                            .weight_sums = pass.weight.grad != nullptr ? &weight_sums : nullptr},
          task, own);
  });
  if (pass.e_norm) statistics.settle(pass.e_norm, w.input().rows(), workspace_);
  if (pass.weight.grad != nullptr) add_weight_sums(weight_sums, w, pass.weight.grad, workspace_);
}

}  // namespace effnet::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
