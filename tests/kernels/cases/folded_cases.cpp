#include <fmt/core.h>

#include "effnet/tests/kernels/cases/cases.h"

namespace effnet::testing {
namespace {

FoldedWeight folded_weight(Trial& trial, int outputs, int inputs) {
  return {trial.array(trial.normal(int64_t{outputs} * inputs, 1.5F / std::sqrt(static_cast<float>(inputs)))),
          trial.array(trial.normal(outputs, 0.5F))};
}

BlockShape block_of(const WindowOptions& in, int expansion, int out_channels) {
  WindowOptions wide = in;
  wide.channels *= expansion;
  return {.in_channels = in.channels,
          .depthwise = window_of(wide),
          .squeezed = std::max(1, in.channels / 4),
          .out_channels = out_channels,
          .expands = expansion > 1,
          .has_skip = in.stride == 1 && in.channels == out_channels};
}

}  // namespace

KernelCase folded_stem_case(const Window& window, Activation activation) {
  return {"folded stem " + describe(window) + ", " + describe(activation), [=](Trial& trial) {
            trial.expect_precision(Role::inference);
            const auto stem =
                trial.backend().folded()->pack_stem(window, folded_weight(trial, window.out_channels, 27), activation);
            const float* image = trial.input(trial.normal(window.input().size()));
            stem->run(window, image, trial.output("y", Role::inference, window.output().size()));
            trial.backend().synchronize();
          }};
}

KernelCase folded_block_case(const BlockShape& shape) {
  return {fmt::format("folded block {} to {} to {}, {}, squeezed to {}", shape.in_channels, describe(shape.depthwise),
                      shape.out_channels, describe(shape.activation), shape.squeezed),
          [=](Trial& trial) {
            trial.expect_precision(Role::inference, 4);  // four layers deep, each with rounded weights
            const int wide = shape.depthwise.channels;
            const FoldedBlockWeights weights{
                .expand = shape.expands ? folded_weight(trial, wide, shape.in_channels) : FoldedWeight{},
                .depthwise = folded_weight(trial, wide, shape.depthwise.taps()),
                .reduce = shape.squeezed > 0 ? folded_weight(trial, shape.squeezed, wide) : FoldedWeight{},
                .restore = shape.squeezed > 0 ? folded_weight(trial, wide, shape.squeezed) : FoldedWeight{},
                .project = folded_weight(trial, shape.out_channels, wide)};
            const auto block = trial.backend().folded()->pack_block(shape, weights);
            const ConstView x = trial.input(Role::inference, trial.normal(shape.input().size()));
            block->run(shape, x, trial.output("y", Role::inference, shape.output().size()));
            trial.backend().synchronize();
          }};
}

KernelCase folded_head_case(const PointwiseShape& shape, Activation activation) {
  return {"folded head " + describe(shape) + ", " + describe(activation), [=](Trial& trial) {
            trial.expect_precision(Role::inference);
            const auto head =
                trial.backend().folded()->pack_head(shape, folded_weight(trial, shape.wide, shape.narrow), activation);
            const ConstView x = trial.input(Role::inference, trial.normal(shape.rows() * shape.narrow));
            head->run(shape, x, trial.output("pooled", shape.samples * shape.wide));
            trial.backend().synchronize();
          }};
}

KernelCases folded_cases() {
  KernelCases cases{folded_stem_case(window_of({2, 32, 32, 3, 3, 2, false, 32})),
                    folded_stem_case(window_of({1, 21, 38, 3, 3, 2, true, 40})),
                    folded_stem_case(window_of({3, 5, 3, 3, 3, 2, true, 8})),
                    folded_head_case({2, 49, 320, 1280}),
                    folded_head_case({3, 1, 80, 328}),
                    folded_head_case({1, 100, 24, 40}),
                    folded_block_case(block_of({2, 28, 28, 32}, 1, 16)),
                    folded_block_case(block_of({1, 17, 30, 24}, 1, 24)),
                    folded_block_case(block_of({1, 56, 56, 16, 3, 2}, 6, 24)),
                    folded_block_case(block_of({2, 7, 7, 192, 5}, 6, 192)),
                    folded_block_case(block_of({1, 4, 3, 448}, 6, 640))};
  for (const int kernel : {3, 5}) {
    for (const int stride : {1, 2}) {
      cases.push_back(folded_block_case(block_of({2, 14, 14, 40, kernel, stride}, 6, 40)));
      cases.push_back(folded_block_case(block_of({1, 19, 34, 24, kernel, stride, true}, 6, 32)));
      cases.push_back(folded_block_case(block_of({5, 2, 1, 8, kernel, stride, true}, 6, 8)));
    }
  }
  for (const Activation activation : {Activation::relu6, Activation::relu}) {
    cases.push_back(folded_stem_case(window_of({2, 21, 38, 3, 3, 2, true, 32}), activation));
    cases.push_back(folded_head_case({2, 49, 80, 328}, activation));
    for (BlockShape shape : {block_of({2, 17, 30, 32}, 1, 16), block_of({2, 14, 14, 40, 5}, 6, 40),
                             block_of({1, 19, 34, 24, 3, 2, true}, 4, 32)}) {
      shape.activation = activation;
      if (activation == Activation::relu6) shape.squeezed = 0;
      cases.push_back(folded_block_case(shape));
    }
  }
  return cases;
}

}  // namespace effnet::testing
