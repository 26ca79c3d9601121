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

// x is the convolution's raw output, and `role` is that of all other tensors. The norm's sums are always in fp32.
KernelCase norm_activate_case(Extent extent, Ending ending, Role of_x, Role role) {
  return {fmt::format("norm and {} {}x{}x{}, use_batch {}, skips {} and {}, roles {} and {}",
                      describe(ending.activation), extent.samples, extent.pixels, extent.channels, ending.use_batch,
                      ending.inner_skip, ending.outer_skip, static_cast<int>(of_x), static_cast<int>(role)),
          [=](Trial& trial) {
            PlainKernels& plain = trial.backend().plain();
            const int64_t size = extent.size();
            const auto output = [&](const char* name, Role of) {
              trial.expect_precision(of);
              const View view = trial.output(name, of, size);
              trial.expect_precision(Role::plain);
              return view;
            };
            const ConstView x = trial.input(of_x, trial.normal(size, 2, 1)),
                            y_grad = trial.input(role, trial.normal(size));
            const ConstView inner_skip = ending.inner_skip ? trial.input(role, trial.normal(size, 3)) : View();
            const ConstView outer_skip = ending.outer_skip ? trial.input(role, trial.normal(size)) : View();
            const float* keep = ending.outer_skip ? trial.input(trial.uniform(extent.samples, 0, 2)) : nullptr;
            NormActivate forward{extent,
                                 trial.fresh_norm("norm", extent.channels, ending.use_batch),
                                 ending.activation,
                                 x,
                                 inner_skip,
                                 outer_skip,
                                 keep,
                                 output("y", role)};
            plain.norm_activate(forward);
            forward.y = output("y of a settled norm", role);
            forward.is_settled = true;
            plain.norm_activate(forward);
            for (const bool to_input : {true, false}) {
              plain.norm_activate_backward(
                  {.extent = extent,
                   .norm = trial.norm_for_gradient("norm", extent.channels, ending.use_batch),
                   .activation = ending.activation,
                   .x = x,
                   .inner_skip = inner_skip,
                   .keep = keep,
                   .y_grad = y_grad,
                   .x_grad = to_input ? output("dx", of_x) : View(),
                   .inner_skip_grad = ending.inner_skip || !to_input ? output("dskip", role) : View()});
            }
          }};
}

KernelCase fast_convolution_case(const Window& w) {
  return {"fast convolution " + describe(w), [=](Trial& trial) {
            PlainKernels& plain = trial.backend().plain();
            const int64_t inputs = w.input().size(), outputs = w.output().size();
            for (const Role role : {Role::plain, Role::training}) {
              trial.expect_precision(role);
              const ConstView x = trial.input(role, trial.normal(inputs)),
                              y_grad = trial.input(role, trial.normal(outputs));
              const ConstView weight = trial.input(role, trial.normal(weight_count(w), 0.1F));
              plain.convolve({w, x, weight, trial.output("y", role, outputs), Arithmetic::fast});
              plain.convolve_backward({w, x, weight, y_grad, trial.output("dx", role, inputs),
                                       trial.output("dw", weight_count(w)), Arithmetic::fast});
            }

            trial.expect_precision(Role::inference);
            const auto output = [&](const char* name) { return trial.output(name, Role::inference, outputs); };
            const ConstView x = trial.input(Role::inference, trial.normal(inputs));
            const ConstView skip = trial.input(Role::inference, trial.normal(outputs));
            const FoldedWeight weights{trial.array(trial.normal(weight_count(w), 0.1F)),
                                       trial.array(trial.normal(w.out_channels))};
            const auto folded = plain.pack_convolution(w, weights, x.dtype);
            folded->run({w, Activation::relu, x, skip, {}, output("folded as in a ResNet")});
            folded->run({w, Activation::silu, x, {}, skip, output("folded as in V2")});
            folded->run({.window = w, .x = x, .y = output("folded alone")});
            trial.backend().synchronize();
          }};
}

}  // namespace

KernelCases conv_norm_cases() {
  KernelCases cases;
  const auto add = [&](Extent extent, Ending ending, Role of_x = Role::training, Role role = Role::training) {
    cases.push_back(norm_activate_case(extent, ending, Role::plain, Role::plain));
    cases.push_back(norm_activate_case(extent, ending, of_x, role));
  };
  add({2, 1400, 24}, {Activation::relu}, Role::plain);
  add({3, 49, 40}, {.activation = Activation::relu, .inner_skip = true});
  add({7, 1, 19}, {.activation = Activation::relu6, .use_batch = false, .inner_skip = true});
  add({2, 9, 3}, {.activation = Activation::relu, .use_batch = false}, Role::inference, Role::inference);
  add({3, 300, 24}, {.activation = Activation::silu, .outer_skip = true}, Role::stem);
  add({4, 25, 48}, {.activation = Activation::none, .outer_skip = true});
  // The first three have tiles enough for Winograd, and ragged ones. The second is not padded.
  for (const Window& w :
       {window_of({2, 27, 30, 16, 3, 1, false, 16}), Window{3, 13, 17, 32, 3, 3, 1, 0, 0, 11, 15, 64},
        window_of({3, 34, 31, 24, 3, 1, false, 8}), window_of({1, 2, 3, 16}), window_of({2, 9, 7, 24, 1, 1, false, 61}),
        window_of({1, 9, 8, 3, 7, 2, false, 10}), window_of({2, 7, 6, 16, 1, 2, false, 32}),
        window_of({2, 8, 6, 16, 3, 2, true, 24}), Window{2, 6, 9, 16, 1, 7, 1, 0, 3, 6, 9, 24}}) {
    cases.push_back(fast_convolution_case(w));
  }
  return cases;
}

}  // namespace effnet::testing
