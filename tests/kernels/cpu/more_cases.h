// Cases for how the CPU cuts its work, beyond the list that all back ends share.
#pragma once

#include "effnet/tests/kernels/cases/cases.h"

namespace effnet::testing {

inline KernelCase large_convolution_case(const Window& w) {
  return {"convolve " + describe(w), [=](Trial& trial) {
            const int64_t weights = w.taps() * w.channels * w.out_channels, inputs = w.input().size();
            const float *x = trial.input(trial.normal(inputs)), *weight = trial.input(trial.normal(weights));
            PlainKernels& plain = trial.backend().plain();
            plain.convolve({w, {x}, {weight}, {trial.output("y", w.output().size())}});
            plain.convolve_backward({w,
                                     {x},
                                     {weight},
                                     {trial.input(trial.normal(w.output().size()))},
                                     {trial.output("dx", inputs)},
                                     trial.output("dw", weights)});
          }};
}

// Large enough for many chunks, several strips to a chunk, and chunks that begin inside an image.
inline KernelCases many_task_cases() {
  KernelCases cases = stem_cases(window_of({3, 150, 134, 3, 3, 2, true, 24}));
  cases += expand_cases({5, 1733, 8, 56}, {.skip = true});
  cases += expand_cases({9, 49, 40, 240});
  cases += project_cases({5, 1733, 8, 56}, 2);
  cases += project_cases({9, 49, 40, 240}, 10);
  cases += output_cases({3, 3001, 24}, {.skip = true});
  cases += head_pool_cases({5, 121, 200});
  for (const int stride : {1, 2}) {
    cases.push_back(large_convolution_case(window_of({2, 13, 11, 70, 3, stride, false, 29})));
    cases += depthwise_cases(window_of({3, 45, 23, 56, 3, stride, true}));
    cases += depthwise_cases(window_of({2, 50, 16, 56, 5, stride}));
    cases.push_back(folded_block_case({.in_channels = 16,
                                       .depthwise = window_of({5, 37, 20, 104, 5, stride}),
                                       .squeezed = 4,
                                       .out_channels = 16,
                                       .has_skip = stride == 1}));
  }
  return cases;
}

// Seeded shapes that nobody chose, with any padding.
inline KernelCases random_shape_cases(int count) {
  Random random(7);
  const auto between = [&](int low, int high) { return low + static_cast<int>(random.below(high - low + 1)); };
  KernelCases cases;
  for (int i = 0; i < count; ++i) {
    const int kernel = 1 + 2 * between(1, 2), stride = between(1, 2), batch = between(1, 4);
    const int narrow = 8 * between(1, 5), wide = 8 * between(1, 24);
    const int height = between(kernel, 30), width = between(kernel, 14);
    const int top = between(0, kernel - 1), left = between(0, kernel - 1);
    const auto out = [&](int size, int pad) { return (size + pad + between(0, kernel - 1) - kernel) / stride + 1; };
    const Window window{
        batch, height, width, wide, kernel, kernel, stride, top, left, out(height, top), out(width, left), wide};
    cases += depthwise_cases(window);
    cases += expand_cases({batch, height * width, narrow, wide});
    cases += project_cases({batch, height * width, narrow, wide}, between(1, 20));
    cases.push_back(folded_block_case({narrow, window, between(1, 20), 8 * between(1, 8)}));
  }
  return cases;
}

}  // namespace effnet::testing
