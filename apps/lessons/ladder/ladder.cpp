#include "effnet/apps/lessons/ladder/ladder.h"

#include <fmt/core.h>

#include <cmath>

#include "effnet/kernels/cuda/backend.h"
#include "effnet/layers/modules/convolution.h"

namespace effnet::ladder {
namespace {

constexpr float kNormScale = 1.5F, kNormShift = 0.25F;

Tensor rounded_noise(const Shape& shape, uint64_t seed) {
  Random random(seed);
  return cast(Tensor::uniform(shape, random, -1, 1), DType::bf16);
}

// The rows of kernels::Norm::constants, and then gamma, beta and the running mean and variance.
Tensor norm_memory(int channels, Device card) {
  std::vector<float> values((kernels::Norm::kRows + 4) * channels, 1);
  std::fill_n(values.begin(), channels, kNormScale);
  std::fill_n(values.begin() + channels, channels, kNormShift);
  return Tensor::from({kernels::Norm::kRows + 4, channels}, values, card);
}

kernels::Norm norm_of(Tensor memory) {
  const int channels = static_cast<int>(memory.size(1));
  float* const state = memory.mutable_data() + kernels::Norm::kRows * channels;
  return {.channels = channels,
          .use_batch = true,
          .gamma = state,
          .beta = state + channels,
          .running_mean = state + 2 * channels,
          .running_variance = state + 3 * channels,
          .constants = memory.mutable_data()};
}

// The library's own kernel, kernels/cuda/fused/depthwise_forward.cu. It always sums y's batch statistics too.
Rung shipped_rung(const char* name, bool activates) {
  const auto run = [activates](const Problem& problem, const Tensor& x, Tensor& y) {
    x.device().backend().fused()->depthwise_forward({.window = problem.window,
                                                     .e = x.view(),
                                                     .e_norm = activates ? norm_of(problem.norm_in) : kernels::Norm(),
                                                     .weight = {problem.weight.data()},
                                                     .d = y.mutable_view(),
                                                     .d_norm = norm_of(problem.norm_out)});
  };
  return {name, run, activates};
}

std::vector<Problem> awkward_problems(Device card) {
  std::vector<Problem> problems;
  for (const int size : {3, 5}) {
    problems.emplace_back(Shape{2, 17, 9, 24}, Sliding{size, 1}, card);
    problems.emplace_back(Shape{3, 31, 6, 8}, Sliding{size, 2}, card);
    problems.emplace_back(Shape{1, 8, 10, 72}, Sliding{size, 2, Padding::same}, card);  // more padding at the far ends
    problems.emplace_back(Shape{2, 1, 2, 16}, Sliding{size, 1}, card);                  // smaller than the filter
  }
  return problems;
}

}  // namespace

Problem::Problem(const Shape& input, const Sliding& sliding, Device card)
    : window(make_window("depthwise", input, sliding)),
      x(rounded_noise(input, 1).to(card)),
      weight(as_f32(rounded_noise({window.kernel_height, window.kernel_width, window.channels}, 2)).to(card)),
      norm_in(norm_memory(window.channels, card)),
      norm_out(norm_memory(window.channels, card)),
      sliding_(sliding) {}

Tensor Problem::new_output() const { return cast(Tensor::full(output_shape(window), NAN, x.device()), DType::bf16); }

std::string Problem::fault_in(const Tensor& y, bool activated) const {
  const Tensor raw = as_f32(x.to(Device::cpu())), filters = weight.to(Device::cpu());
  const Tensor z = activated ? affine(raw, kNormScale, kNormShift) : raw;
  const auto convolved = [&](const Tensor& a, const Tensor& w) {
    return depthwise_conv2d(a, w, sliding_.stride, sliding_.padding).values();
  };
  // Rounding to bf16 is off by at most 2^-8 of a value. Twice that, of the sum of the terms' sizes, leaves room for
  // any order of adding them, and for the card's approximate tanh.
  const std::vector<float> actual = y.values(), expected = convolved(activated ? silu(z) : z, filters);
  const std::vector<float> room = convolved(abs(z) / 128, abs(filters));

  const Window& w = window;
  for (int i = 0; i < std::ssize(actual); ++i) {
    if (std::abs(actual[i] - expected[i]) <= room[i]) continue;
    const int pixel = i / w.channels;
    return fmt::format(
        "y[{}][{}][{}][{}] is {:g} and not {:g}, for x of {}, filters of {} x {}, stride {}, padding {}, {}",
        pixel / w.output().pixels, pixel / w.out_width % w.out_height, pixel % w.out_width, i % w.channels, actual[i],
        expected[i], to_string(x.shape()), w.kernel_height, w.kernel_width, w.stride, w.pad_top, w.pad_left);
  }
  return {};
}

Rung rung_of(const char* name, void (*depthwise)(Gpu&, const Depthwise&)) {
  return {name, [depthwise](const Problem& problem, const Tensor& x, Tensor& y) {
            depthwise(kernels::cuda::gpu_of(x.device().backend()),
                      {problem.window, x.view().as<bf16>(), problem.weight.data(), y.mutable_view().as<bf16>()});
          }};
}

std::vector<Rung> rungs(Device card) {
  std::vector<Rung> all{rung_of("1 naive", naive_depthwise), rung_of("2 coalesced", coalesced_depthwise),
                        rung_of("3 sliding", sliding_depthwise)};
  if (card.backend().fused() != nullptr && card.backend().fused()->activation_type() == DType::bf16) {
    all.push_back(shipped_rung("4 shipped", false));
    all.push_back(shipped_rung("4 with norm and SiLU", true));
  } else {
    fmt::print("The shipped kernel is left out: it takes bf16 only on sm_80 or newer.\n");
  }
  all.push_back(rung_of("yours", my_depthwise));
  return all;
}

bool check_rungs(const std::vector<Rung>& rungs, Device card) {
  const std::vector<Problem> problems = awkward_problems(card);
  bool all_right = true;
  for (const Rung& rung : rungs) {
    fmt::print("  {:<22}", rung.name);
    std::fflush(stdout);  // so that a crash has a name
    std::string fault;
    for (size_t i = 0; i < problems.size() && fault.empty(); ++i) {
      Tensor y = problems[i].new_output();
      rung.run(problems[i], problems[i].x, y);
      fault = problems[i].fault_in(y, rung.activates);
    }
    fmt::print("{}\n", fault.empty() ? fmt::format("right on {} shapes", problems.size()) : "WRONG: " + fault);
    all_right = all_right && fault.empty();
  }
  return all_right;
}

}  // namespace effnet::ladder
