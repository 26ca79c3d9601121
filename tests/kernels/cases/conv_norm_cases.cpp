// The kernels under ConvNorm.
#include <fmt/core.h>

#include "effnet/tests/kernels/cases/cases.h"

namespace effnet::testing {
namespace {

int64_t weight_count(const Window& w) { return int64_t{w.out_channels} * w.taps() * w.channels; }

struct Ending {
  Activation activation;
  bool use_batch = true, inner_skip = false, outer_skip = false;
};

KernelCase norm_activate_case(Extent extent, Ending ending) {
  return {
      fmt::format("norm and {} {}x{}x{}, use_batch {}, skips {} and {}", describe(ending.activation), extent.samples,
                  extent.pixels, extent.channels, ending.use_batch, ending.inner_skip, ending.outer_skip),
      [=](Trial& trial) {
        PlainKernels& plain = trial.backend().plain();
        const int64_t size = extent.size();
        const ConstView x{trial.input(trial.normal(size, 2, 1))}, y_grad{trial.input(trial.normal(size))};
        const ConstView inner_skip{ending.inner_skip ? trial.input(trial.normal(size, 3)) : nullptr};
        const ConstView outer_skip{ending.outer_skip ? trial.input(trial.normal(size)) : nullptr};
        const float* keep = ending.outer_skip ? trial.input(trial.uniform(extent.samples, 0, 2)) : nullptr;
        plain.norm_activate({extent,
                             trial.fresh_norm("norm", extent.channels, ending.use_batch),
                             ending.activation,
                             x,
                             inner_skip,
                             outer_skip,
                             keep,
                             {trial.output("y", size)}});
        for (const bool to_input : {true, false}) {
          for (const bool to_skip : {ending.inner_skip, false}) {
            plain.norm_activate_backward({.extent = extent,
                                          .norm = trial.norm_for_gradient("norm", extent.channels, ending.use_batch),
                                          .activation = ending.activation,
                                          .x = x,
                                          .inner_skip = inner_skip,
                                          .keep = keep,
                                          .y_grad = y_grad,
                                          .x_grad = {to_input ? trial.output("dx", size) : nullptr},
                                          .inner_skip_grad = {to_skip ? trial.output("dskip", size) : nullptr}});
          }
        }
      }};
}

// TF32 has the precision of the fp16 that a card infers in.
KernelCase fast_convolution_case(const Window& w) {
  return {"fast convolution " + describe(w), [=](Trial& trial) {
            trial.expect_precision(Role::inference);
            PlainKernels& plain = trial.backend().plain();
            const int64_t inputs = w.input().size(), outputs = w.output().size();
            const FoldedWeight weights{trial.array(trial.normal(weight_count(w), 0.1F)),
                                       trial.array(trial.normal(w.out_channels))};
            const float *x = trial.input(trial.normal(inputs)), *weight = weights.weight.data();
            const float* like_y = trial.input(trial.normal(outputs));
            plain.convolve({w, x, weight, trial.output("y", outputs), Arithmetic::fast});
            plain.convolve_backward({w, x, weight, like_y, trial.output("dx", inputs),
                                     trial.output("dw", weight_count(w)), Arithmetic::fast});
            const auto folded = plain.pack_convolution(w, weights);
            folded->run({w, Activation::relu, {x}, {like_y}, {}, {trial.output("folded as in a ResNet", outputs)}});
            folded->run({w, Activation::silu, {x}, {}, {like_y}, {trial.output("folded as in V2", outputs)}});
            folded->run({.window = w, .x = {x}, .y = {trial.output("folded alone", outputs)}});
            trial.backend().synchronize();
          }};
}

}  // namespace

KernelCases conv_norm_cases() {
  KernelCases cases{
      norm_activate_case({2, 1400, 24}, {Activation::relu}),
      norm_activate_case({3, 49, 40}, {.activation = Activation::relu, .inner_skip = true}),
      norm_activate_case({7, 1, 19}, {.activation = Activation::relu6, .use_batch = false, .inner_skip = true}),
      norm_activate_case({2, 9, 3}, {.activation = Activation::relu, .use_batch = false}),
      norm_activate_case({3, 300, 24}, {.activation = Activation::silu, .outer_skip = true}),
      norm_activate_case({4, 25, 48}, {.activation = Activation::none, .outer_skip = true})};
  // The first three have tiles enough for Winograd, and ragged ones. The second is not padded.
  for (const Window& w :
       {window_of({2, 27, 30, 16, 3, 1, false, 16}), Window{3, 13, 17, 32, 3, 3, 1, 0, 0, 11, 15, 64},
        window_of({3, 34, 31, 24, 3, 1, false, 8}), window_of({1, 2, 3, 16}), window_of({2, 9, 7, 24, 1, 1, false, 61}),
        window_of({1, 9, 8, 3, 7, 2, false, 10}), window_of({2, 7, 6, 16, 1, 2, false, 32})}) {
    cases.push_back(fast_convolution_case(w));
  }
  return cases;
}

}  // namespace effnet::testing
