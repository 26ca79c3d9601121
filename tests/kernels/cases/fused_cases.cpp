#include <fmt/core.h>

#include "effnet/tests/kernels/cases/cases.h"

namespace effnet::testing {
namespace {

// A forward and a backward case. `run` gets the trial and which of the two it is.
KernelCases both_directions(const std::string& pass, const std::string& shape, PassOptions options,
                            const std::function<void(Trial&, FusedKernels&, bool backward)>& run) {
  KernelCases cases;
  for (const bool backward : {false, true}) {
    cases.push_back({fmt::format("fused {} {} {}{}{}{}, {}{}", pass, backward ? "backward" : "forward", shape,
                                 options.use_batch ? "" : ", stored statistics", options.trains ? "" : ", frozen",
                                 options.skip ? ", skip" : "", describe(options.activation),
                                 options.excites ? "" : ", no squeeze-excite"),
                     [=](Trial& trial) {
                       trial.expect_precision(Role::training);
                       run(trial, *trial.backend().fused(), backward);
                     }});
  }
  return cases;
}

std::vector<float> matrix(Trial& trial, int outputs, int inputs) {
  return trial.normal(int64_t{outputs} * inputs, 1 / std::sqrt(static_cast<float>(inputs)));
}

// The raw output that a forward pass writes. A backward pass may compute it again rather than read it, so there it
// must be the true one.
template <class Pass>
View true_output(Trial& trial, Role role, Extent extent, Pass pass, void (FusedKernels::*forward)(const Pass&)) {
  Backend& backend = trial.backend();
  const DType type = role == Role::stem ? backend.fused()->stem_type() : backend.fused()->activation_type();
  pass.e = {trial.state(std::vector<char>(extent.size() * size_of(type))), type};
  pass.e_norm = trial.fresh_norm("forward norm", extent.channels, true);
  (backend.fused()->*forward)(pass);
  return pass.e;
}

// A channel's mean is 80 of its deviations, and the running mean is nowhere near it.
KernelCases far_mean_cases() {
  constexpr float kMean = 80;
  constexpr double kSlack = 10;  // the values themselves are only good to 80 times fp32's precision
  const auto slack = [](Trial& trial) {
    trial.expect_precision(Role::plain, kSlack);
    return trial.backend().fused();
  };
  const auto unchecked = [](Trial& trial, DType type, int64_t count) {
    return View{trial.state(std::vector<char>(count * size_of(type))), type};
  };
  return {{"fused stem forward, far mean",
           [=](Trial& trial) {
             FusedKernels* fused = slack(trial);
             const Window window{2, 65, 65, 3, 3, 3, 2, 0, 0, 32, 32, 16};
             fused->stem_forward({.window = window,
                                  .image = trial.input(trial.normal(window.input().size(), 1, kMean / std::sqrt(27.F))),
                                  .weight = {trial.input(trial.uniform(16 * 27, 0.18F, 0.2F))},
                                  .e = unchecked(trial, fused->stem_type(), window.output().size()),
                                  .e_norm = trial.fresh_norm("E", 16, true)});
           }},
          {"fused expand forward, far mean",
           [=](Trial& trial) {
             FusedKernels* fused = slack(trial);
             const PointwiseShape shape{2, 1500, 16, 48};
             fused->expand_forward({.shape = shape,
                                    .x = trial.input(Role::training, trial.normal(shape.rows() * 16, 1, kMean / 4)),
                                    .weight = trial.weight("", trial.uniform(48 * 16, 0.24F, 0.26F), false),
                                    .e = unchecked(trial, fused->activation_type(), shape.rows() * 48),
                                    .e_norm = trial.fresh_norm("E", 48, true)});
           }},
          {"fused depthwise forward, far mean", [=](Trial& trial) {
             FusedKernels* fused = slack(trial);
             const Window window = window_of({2, 36, 36, 16});
             std::vector<float> centre_only(9 * 16);
             std::fill_n(&centre_only[4 * 16], 16, 1.F);
             fused->depthwise_forward({.window = window,
                                       .e = trial.input(Role::training, trial.normal(window.input().size(), 1, kMean)),
                                       .weight = trial.weight("", centre_only, false),
                                       .d = unchecked(trial, fused->activation_type(), window.output().size()),
                                       .d_norm = trial.fresh_norm("D", 16, true)});
           }}};
}

}  // namespace

KernelCases stem_cases(const Window& window, PassOptions options) {
  return both_directions("stem", describe(window), options, [=](Trial& trial, FusedKernels& fused, bool backward) {
    const int channels = window.out_channels;
    const int64_t size = window.output().size();
    const float* image = trial.input(trial.normal(window.input().size()));
    const Weight weight{trial.input(matrix(trial, channels, 27))};
    if (!backward) {
      trial.expect_precision(Role::stem);
      return fused.stem_forward({window, image, weight, trial.output("E", Role::stem, size),
                                 trial.fresh_norm("E", channels, options.use_batch)});
    }
    StemBackward pass{window, image, weight};
    pass.weight.grad = trial.updated("weight gradient", trial.normal(channels * 27));
    pass.e_norm = trial.settled_norm(channels);
    pass.e = true_output(trial, Role::stem, window.output(), {window, image, weight}, &FusedKernels::stem_forward);
    pass.normed_e_grad = trial.input(Role::training, trial.normal(size));
    fused.stem_backward(pass);
  });
}

KernelCases expand_cases(const PointwiseShape& shape, PassOptions options) {
  return both_directions("expand", describe(shape), options, [=](Trial& trial, FusedKernels& fused, bool backward) {
    const int64_t narrow = shape.rows() * shape.narrow, wide = shape.rows() * shape.wide;
    const ConstView x = trial.input(Role::training, trial.normal(narrow, 1, 0.3F));
    const Weight weight = trial.weight("weight", matrix(trial, shape.wide, shape.narrow), backward && options.trains);
    if (!backward) {
      return fused.expand_forward({shape, x, weight, trial.output("E", Role::training, wide),
                                   trial.fresh_norm("E", shape.wide, options.use_batch)});
    }
    ExpandBackward pass{.shape = shape, .x = x, .weight = weight, .e_norm = trial.settled_norm(shape.wide)};
    pass.e = true_output(trial, Role::training, {shape.samples, shape.pixels, shape.wide}, {shape, x, weight},
                         &FusedKernels::expand_forward);
    pass.normed_e_grad = trial.input(Role::training, trial.normal(wide));
    if (options.overwrites_grad) {
      const size_t bytes = wide * size_of(pass.normed_e_grad.dtype);
      pass.room_for_e_grad = {trial.state(std::vector<char>(bytes)), pass.normed_e_grad.dtype};
      trial.backend().copy(pass.room_for_e_grad.data, pass.normed_e_grad.data, bytes);
      pass.normed_e_grad = pass.room_for_e_grad;
    }
    if (options.skip) pass.skipped = trial.input(Role::training, trial.normal(narrow));
    // With stored statistics the case stands for the first layer that trains, whose input needs no gradient.
    if (options.use_batch || !options.trains) pass.x_grad = trial.output("dX", Role::training, narrow);
    fused.expand_backward(pass);
  });
}

KernelCases depthwise_cases(const Window& window, DepthwiseInput input, PassOptions options) {
  const char* source = std::array{"", ", of the stem", ", of an activation", ", bare"}[static_cast<int>(input)];
  const bool bare = input == DepthwiseInput::bare;
  const auto run = [=](Trial& trial, FusedKernels& fused, bool backward) {
    const int channels = window.channels;
    const int64_t in = window.input().size(), out = window.output().size();
    const ConstView e = trial.input(input == DepthwiseInput::stem ? Role::stem : Role::training, trial.normal(in));
    const Weight weight = trial.weight("weight", matrix(trial, channels, window.taps()), backward && options.trains);
    Norm e_norm;
    if (input != DepthwiseInput::plain && !bare) {
      e_norm = backward ? trial.norm_for_gradient("E", channels, options.use_batch, options.trains)
                        : trial.settled_norm(channels);
    }
    if (!backward) {
      return fused.depthwise_forward({window, e, e_norm, weight, trial.output("D", Role::training, out),
                                      bare ? Norm() : trial.fresh_norm("D", channels, options.use_batch),
                                      options.activation});
    }
    DepthwiseBackward pass{
        .window = window, .e = e, .e_norm = e_norm, .weight = weight, .activation = options.activation};
    pass.g = trial.input(Role::training, trial.normal(out));
    if (!bare) {
      pass.d = trial.input(Role::training, trial.normal(out));
      pass.d_norm = trial.settled_norm(channels);
    }
    if (!bare && options.excites) {
      pass.gate = trial.input(trial.uniform(window.batch * channels, 0, 1));
      pass.squeeze_grad = trial.input(trial.normal(window.batch * channels, 0.3F));
    }
    pass.normed_e_grad = trial.output("dz(E)", Role::training, in);
    fused.depthwise_backward(pass);
  };
  return both_directions("depthwise", describe(window) + source, options, run);
}

KernelCases project_cases(const PointwiseShape& shape, int squeezed, PassOptions options) {
  return both_directions("project", describe(shape), options, [=](Trial& trial, FusedKernels& fused, bool backward) {
    const int64_t narrow = shape.rows() * shape.narrow, wide = shape.rows() * shape.wide;
    const int gates = shape.samples * shape.wide, hidden = shape.samples * squeezed;
    const bool trains = backward && options.trains;
    const ConstView d = trial.input(Role::training, trial.normal(wide));
    const Weight weight = trial.weight("weight", matrix(trial, shape.narrow, shape.wide), trains);
    Excite excite;
    if (options.excites)
      excite = {.squeezed = squeezed,
                .reduce = trial.weight("reduce", matrix(trial, squeezed, shape.wide), trains),
                .reduce_bias = trial.weight("reduce bias", trial.normal(squeezed), trains),
                .restore = trial.weight("restore", matrix(trial, shape.wide, squeezed), trains),
                .restore_bias = trial.weight("restore bias", trial.normal(shape.wide), trains)};
    if (!backward) {
      ProjectForward pass{shape, d, trial.settled_norm(shape.wide), excite, weight};
      pass.activation = options.activation;
      if (options.excites) {
        pass.excite.pooled = trial.output("pooled", gates);
        pass.excite.hidden = trial.output("hidden", hidden);
        pass.excite.gate = trial.output("gate", gates);
      }
      pass.o = trial.output("O", Role::training, narrow);
      pass.o_norm = trial.fresh_norm("O", shape.narrow, options.use_batch);
      if (options.excites) fused.squeeze_forward(pass);
      return fused.project_forward(pass);
    }
    ProjectBackward pass{shape, d, trial.norm_for_gradient("D", shape.wide, options.use_batch, options.trains), excite,
                         weight};
    pass.activation = options.activation;
    if (options.excites) {
      pass.excite.pooled = trial.input(trial.normal(gates));
      pass.excite.hidden = trial.input(trial.normal(hidden));
      pass.excite.gate = trial.input(trial.uniform(gates, 0, 1));
      pass.squeeze_grad = trial.output("squeeze_grad", gates);
    }
    pass.o_grad = trial.input(Role::training, trial.normal(narrow));
    pass.g = trial.output("G", Role::training, wide);
    fused.project_backward(pass);
  });
}

KernelCases output_cases(Extent extent, PassOptions options) {
  const std::string shape = fmt::format("{}x{}x{}", extent.samples, extent.pixels, extent.channels);
  return both_directions("output", shape, options, [=](Trial& trial, FusedKernels& fused, bool backward) {
    const ConstView o = trial.input(Role::training, trial.normal(extent.size()));
    const float* keep = nullptr;
    if (options.skip && options.use_batch) {  // stochastic depth is off with stored statistics
      std::vector<float> factors(extent.samples, 1.25F);
      factors[1] = 0;
      keep = trial.input(factors);
    }
    if (!backward) {
      OutputForward pass{extent, o, trial.settled_norm(extent.channels), keep};
      if (options.skip) pass.x = trial.input(Role::training, trial.normal(extent.size()));
      pass.y = trial.output("Y", Role::training, extent.size());
      return fused.output_forward(pass);
    }
    OutputBackward pass{extent, o, trial.norm_for_gradient("O", extent.channels, options.use_batch, options.trains),
                        keep};
    pass.y_grad = trial.input(Role::training, trial.normal(extent.size()));
    pass.o_grad = trial.output("dO", Role::training, extent.size());
    fused.output_backward(pass);
  });
}

KernelCases head_pool_cases(Extent extent, PassOptions options) {
  const std::string shape = fmt::format("{}x{}x{}", extent.samples, extent.pixels, extent.channels);
  return both_directions("head pool", shape, options, [=](Trial& trial, FusedKernels& fused, bool backward) {
    const ConstView e = trial.input(Role::training, trial.normal(extent.size()));
    if (!backward) {
      HeadPoolForward pass{extent, e, trial.settled_norm(extent.channels)};
      pass.pooled = trial.output("pooled", extent.samples * extent.channels);
      pass.activation = options.activation;
      return fused.head_pool_forward(pass);
    }
    HeadPoolBackward pass{extent, e, trial.norm_for_gradient("E", extent.channels, options.use_batch, options.trains)};
    pass.pooled_grad = trial.input(trial.normal(extent.samples * extent.channels, static_cast<float>(extent.pixels)));
    pass.normed_e_grad = trial.output("dz(E)", Role::training, extent.size());
    pass.activation = options.activation;
    fused.head_pool_backward(pass);
  });
}

KernelCases fused_cases() {
  const PassOptions stored{.use_batch = false}, frozen{.use_batch = false, .trains = false}, skip{.skip = true};
  KernelCases cases = far_mean_cases();

  cases += stem_cases(window_of({2, 32, 32, 3, 3, 2, false, 32}));
  cases += stem_cases(window_of({3, 21, 37, 3, 3, 2, true, 40}));
  cases += stem_cases(window_of({1, 18, 70, 3, 3, 2, true, 8}), stored);
  cases += stem_cases(window_of({2, 5, 3, 3, 3, 2, false, 64}));

  for (const PointwiseShape& shape : {PointwiseShape{2, 400, 16, 96},
                                      {3, 77, 24, 144},
                                      {2, 49, 40, 240},
                                      {3, 30, 80, 480},
                                      {2, 25, 112, 672},
                                      {5, 4, 192, 1152},
                                      {1, 9, 320, 1280},
                                      {7, 1, 8, 48}}) {
    cases += expand_cases(shape, {.skip = shape.samples == 3});
    cases += project_cases(shape, std::max(1, shape.narrow / 4));
  }
  cases += project_cases({2, 700, 16, 32}, 8);
  cases += project_cases({3, 35, 8, 8}, 2);
  cases += project_cases({2, 12, 320, 264}, 11);
  for (const PassOptions& options : {stored, frozen}) {
    cases += expand_cases({2, 45, 24, 144}, options);
    cases += expand_cases({2, 10, 136, 816}, options);
    cases += project_cases({2, 45, 24, 144}, 6, options);
    cases += depthwise_cases(window_of({2, 9, 9, 24}), DepthwiseInput::expanded, options);
    cases += output_cases({2, 45, 24}, {options.use_batch, options.trains, true});
    cases += head_pool_cases({2, 9, 72}, options);
  }

  for (const int kernel : {3, 5}) {
    for (const int stride : {1, 2}) {
      cases += depthwise_cases(window_of({2, 14, 14, 72, kernel, stride}));
      cases += depthwise_cases(window_of({3, 7, 7, 136, kernel, stride}));
      cases += depthwise_cases(window_of({1, 19, 34, 24, kernel, stride, true}));
      cases += depthwise_cases(window_of({5, 2, 1, 8, kernel, stride, true}));
    }
  }
  cases += depthwise_cases(window_of({2, 17, 30, 40}), DepthwiseInput::stem);
  cases += depthwise_cases(window_of({2, 17, 30, 24}), DepthwiseInput::plain);

  for (const PassOptions& options : {PassOptions{.activation = Activation::relu6, .excites = false},
                                     {.activation = Activation::relu},
                                     {.excites = false}}) {
    cases += depthwise_cases(window_of({2, 14, 14, 72}), DepthwiseInput::expanded, options);
    cases += depthwise_cases(window_of({2, 19, 12, 24, 5, 2, true}), DepthwiseInput::expanded, options);
    cases += depthwise_cases(window_of({2, 9, 30, 32}), DepthwiseInput::stem, options);
    cases += project_cases({3, 77, 24, 144}, 6, options);
    cases += project_cases({2, 25, 112, 672}, 28, options);
    cases += head_pool_cases({2, 9, 72}, options);
  }

  cases += output_cases({3, 300, 16});
  cases += output_cases({4, 49, 40}, skip);
  cases += output_cases({2, 1, 640}, skip);
  cases += head_pool_cases({3, 49, 1280});
  cases += head_pool_cases({2, 1, 2560});
  cases += head_pool_cases({2, 361, 40});
  return cases;
}

}  // namespace effnet::testing
