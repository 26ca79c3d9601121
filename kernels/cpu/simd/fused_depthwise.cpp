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

void activate_line(const Norm& norm, Input all_e, const Line& line, Lookahead& ahead) {
  for_each_vector<kChannelMultiple>(line.channels, [&](int64_t c, auto lanes) {
    const Normalise z(norm, c, lanes);
    const Column e{all_e.from(line.rows.begin, c), lanes};
    const Column a = line.column(c);
    for_each_row(line.rows.size(), ahead, [&](int64_t j) { a.set(j, silu(z(e[j]))); });
  });
}

// `slopes` is laid out like the line.
void activate_line_with_slopes(const Norm& norm, Input all_e, const Line& line, const Line& slopes, Lookahead& ahead) {
  for_each_vector<kChannelMultiple>(line.channels, [&](int64_t c, auto lanes) {
    const Normalise z(norm, c, lanes);
    const Column e{all_e.from(line.rows.begin, c), lanes};
    const Column a = line.column(c), slope = slopes.column(c);
    for_each_row(line.rows.size(), ahead, [&](int64_t j) {
      const Activated activated = silu_with_slope(z(e[j]));
      a.set(j, activated.value);
      slope.set(j, activated.slope);
    });
  });
}

// dD = p (gate G + spread SiLU'(z(D))) + r D + t
void form_d_grad(const DepthwisePass& pass, const Line& line, Lookahead& ahead) {
  const int64_t channels = pass.window.channels;
  for_each_vector<kChannelMultiple>(line.channels, [&](int64_t c, auto lanes) {
    const Normalise z(pass.d_norm, c, lanes);
    const RawGradient raw(pass.d_norm, c, lanes);
    const Vector gate = raw.p * lanes.load(pass.gate + line.sample * channels + c);
    const Vector spread = raw.p * lanes.load(pass.spread + line.sample * channels + c);
    const Column g{rows_of(pass.g, channels).from(line.rows.begin, c), lanes};
    const Column d{rows_of(pass.d, channels).from(line.rows.begin, c), lanes};
    const Column d_grad = line.column(c);
    for_each_row(line.rows.size(), ahead, [&](int64_t j) {
      const Vector direct = MulAdd(gate, g[j], MulAdd(raw.r, d[j], raw.t));
      d_grad.set(j, MulAdd(spread, silu_with_slope(z(d[j])).slope, direct));
    });
  });
}

}  // namespace

void Fused::depthwise_forward(const DepthwisePass& pass) {
  const Window& w = pass.window;
  const Input e = rows_of(pass.e, w.channels);
  const Output d = rows_of(pass.d, w.channels);
  const DepthwiseTasks tasks(w, w.out_height);
  Scratch scratch(workspace_);
  const Statistics statistics(pass.d_norm, tasks.chunks.count(), scratch);

  workspace_.for_each(tasks.count(), [&](int64_t index, Workspace& own) {
    const DepthwiseTask task = tasks[index];
    const auto read = [&](const Line& line, Lookahead& ahead) {
      pass.e_norm ? activate_line(pass.e_norm, e, line, ahead) : read_line(e, line, ahead);
    };
    const auto write = [&](const Line& line, Lookahead& ahead) {
      write_line(line, d, ahead);
      for (int64_t c = line.channels.begin; c < line.channels.end; c += kLanes) {
        statistics.add(task.chunk, c, line.column(c), line.rows.size(), ahead);
      }
    };
    slide(DepthwiseForward{w, pass.weight.value, read, write, {e}, {d}}, task, own);
  });
  statistics.settle(workspace_);
}

void Fused::depthwise_backward(const DepthwisePass& pass) {
  const Window& w = pass.window;
  const Input all_e = rows_of(pass.e, w.channels);
  const Output all_g1 = rows_of(pass.g1, w.channels);
  const DepthwiseTasks tasks(w, w.height);
  Scratch scratch(workspace_);
  const GradientStatistics statistics(pass.e_norm, tasks.chunks.count(), scratch);
  const Sums weight_sums(tasks.chunks.count(), w.taps(), w.channels, scratch);

  workspace_.for_each(tasks.count(), [&](int64_t index, Workspace& own) {
    const DepthwiseTask task = tasks[index];
    Scratch own_scratch(own);
    const Line slopes{.channels = task.channels,
                      .data = own_scratch.take(round_up(task.channels.size(), kLanes) * w.width),
                      .pitch = w.width};
    const auto read_d_grad = [&](const Line& line, Lookahead& ahead) { form_d_grad(pass, line, ahead); };
    const auto read_a = [&](const Line& line, Lookahead& ahead) {
      pass.e_norm ? activate_line_with_slopes(pass.e_norm, all_e, line, slopes, ahead) : read_line(all_e, line, ahead);
    };
    const auto write_g1 = [&](const Line& line, Lookahead& ahead) {
      if (!pass.e_norm) return write_line(line, all_g1, ahead);
      for_each_vector<kChannelMultiple>(line.channels, [&](int64_t c, auto lanes) {
        const Vector mean = lanes.load(pass.e_norm.mean() + c);
        const Column a_grad = line.column(c), slope = slopes.column(c);
        const Column e{all_e.from(line.rows.begin, c), lanes};
        const Column g1{all_g1.from(line.rows.begin, c), lanes};
        GradientStatistics::Strip sums;
        for_each_row(line.rows.size(), ahead, [&](int64_t j) {
          const Vector g = a_grad[j] * slope[j];
          sums.add(g, e[j] - mean);
          g1.set(j, g);
        });
        statistics.add(task.chunk, c, sums);
      });
    };
    slide(DepthwiseBackward{.window = w,
                            .weight = pass.weight.value,
                            .read_dy = read_d_grad,
                            .read_x = read_a,
                            .write_dx = write_g1,
                            .like_x = {all_g1, all_e},
                            .like_y = {rows_of(pass.g, w.channels), rows_of(pass.d, w.channels)},
                            .weight_sums = pass.weight.grad != nullptr ? &weight_sums : nullptr},
          task, own);
  });
  if (pass.e_norm) statistics.settle(w.input().rows(), workspace_);
  if (pass.weight.grad != nullptr) add_weight_sums(weight_sums, w, pass.weight.grad, workspace_);
}

}  // namespace effnet::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
