#include <fmt/core.h>

#include "effnet/tests/kernels/cases/cases.h"

namespace effnet::testing {
namespace {

template <class Run>
void add(KernelCases& cases, const std::string& name, Run run) {
  cases.push_back({"plain " + name, [=](Trial& trial) { run(trial, trial.backend().plain()); }});
}

// fp32, and the types that the back end trains and infers in.
constexpr std::array kRoles{Role::plain, Role::training, Role::inference};

int number(auto enumerator) { return static_cast<int>(enumerator); }

void add_elementwise(KernelCases& cases, int count) {
  add(cases, fmt::format("fill and affine, {}", count), [=](Trial& trial, PlainKernels& plain) {
    plain.fill(trial.output("filled", count), count, 2.5F);
    float* x = trial.updated("in place", trial.normal(count));
    plain.affine(x, trial.output("affine", count), count, -3, 0.5F);
    plain.affine(x, x, count, 2, 1);
  });
  add(cases, fmt::format("convert and accumulate, {}", count), [=](Trial& trial, PlainKernels& plain) {
    for (const DType type : {DType::f32, DType::bf16, DType::f16}) {
      const View x = trial.input(type, trial.normal(count));
      for (const DType to : {DType::f32, DType::bf16, DType::f16})
        plain.convert(x, trial.output("converted", to, count), count);
      plain.accumulate(x, trial.updated("sum", type, trial.normal(count)), count);
    }
    plain.convert({trial.input(std::vector<int32_t>(count, -7)), DType::i32}, {trial.output("i32", count)}, count);
    plain.convert({trial.input(std::vector<uint8_t>(count, 200)), DType::u8}, {trial.output("u8", count)}, count);
  });
  for (const Unary op : {Unary::relu, Unary::silu, Unary::sigmoid, Unary::tanh, Unary::exp, Unary::log, Unary::sqrt,
                         Unary::abs, Unary::relu6}) {
    add(cases, fmt::format("unary {}, {}", number(op), count), [=](Trial& trial, PlainKernels& plain) {
      std::vector<float> values =
          op == Unary::log || op == Unary::sqrt ? trial.uniform(count, 0.1F, 9) : trial.normal(count, 2);
      if (op == Unary::silu || op == Unary::sigmoid || op == Unary::relu6)
        values[0] = -5300, values[1] = 100, values[2] = -100;
      const float* x = trial.input(values);
      plain.unary(op, x, trial.output("y", count), count);
      const float* y_grad = trial.input(trial.normal(count));
      plain.unary_backward(op, x, y_grad, trial.output("dx", count), count);
    });
  }
  add(cases, fmt::format("dropout mask, {}", count), [=](Trial& trial, PlainKernels& plain) {
    const Draw draw{trial.input(std::vector<RandomState>{{11, 5}}), 2};
    plain.dropout_mask(draw, 0.3F, trial.output("mask", count), count);
  });
}

int64_t reach(const Walk& walk, const int64_t* strides) {
  int64_t last = 0;
  for (int axis = 0; axis < walk.rank; ++axis) last += (walk.size[axis] - 1) * strides[axis];
  return last + 1;
}

void add_walks(KernelCases& cases) {
  const std::vector<std::pair<const char*, Walk>> broadcasts{{"equal shapes", {1, {40003}, {1}, {1}}},
                                                             {"a scalar", {1, {77}, {0}, {1}}},
                                                             {"a row", {2, {37, 21}, {21, 1}, {0, 1}}},
                                                             {"a column", {2, {37, 21}, {21, 1}, {1, 0}}},
                                                             {"a gate", {3, {3, 50, 40}, {2000, 40, 1}, {40, 0, 1}}},
                                                             {"both", {4, {2, 3, 4, 5}, {4, 0, 1, 0}, {0, 5, 0, 1}}}};
  for (const auto& broadcast : broadcasts) {
    add(cases, fmt::format("binary, {}", broadcast.first),
        [walk = broadcast.second](Trial& trial, PlainKernels& plain) {
          std::vector<float> a = trial.normal(reach(walk, walk.first_stride)),
                             b = trial.uniform(reach(walk, walk.second_stride), 0.5F, 2);
          a[0] = b[0] = 1.5F;
          for (const Role role : {Role::plain, Role::training}) {
            trial.expect_precision(role);
            const ConstView first = trial.input(role, a), second = trial.input(Role::plain, b);
            for (const Binary op :
                 {Binary::add, Binary::subtract, Binary::multiply, Binary::divide, Binary::max, Binary::equal}) {
              plain.binary(op, walk, first, second, trial.output(fmt::format("op {}", number(op)), role, walk.count()));
            }
          }
        });
  }
  const std::vector<std::pair<const char*, Walk>> moves{{"a transpose", {2, {45, 70}, {1, 45}, {70, 1}}},
                                                        {"a slice", {2, {33, 5}, {19, 1}, {5, 1}}},
                                                        {"a join", {2, {330, 50}, {50, 1}, {91, 1}}},
                                                        {"a broadcast", {3, {3, 7, 9}, {9, 0, 1}, {63, 9, 1}}}};
  for (const auto& move : moves) {
    add(cases, fmt::format("rearrange, {}", move.first), [walk = move.second](Trial& trial, PlainKernels& plain) {
      const float* x = trial.input(trial.normal(reach(walk, walk.first_stride) + 1));
      plain.rearrange(walk, {x + 1}, {trial.updated("y", trial.normal(reach(walk, walk.second_stride) + 3)) + 3});
    });
  }
  add(cases, "rearrange, from each type to each", [](Trial& trial, PlainKernels& plain) {
    trial.expect_precision(Role::training);
    for (const Role from : kRoles) {
      for (const Role to : kRoles) {
        const ConstView x = trial.input(from, trial.normal(30 * 24));
        for (const int first : {4, 3}) {
          plain.rearrange({2, {30, 8}, {24, 1}, {8, 1}}, from_element(x, first), trial.output("y", to, 30 * 8));
        }
      }
    }
  });
  for (const Extent& shape : {Extent{1, 70001, 1}, {37, 100, 1}, {3, 49, 130}, {1, 3000, 24}, {5, 1, 7}, {300, 3, 2}}) {
    add(cases, fmt::format("reduce {}x{}x{}", shape.samples, shape.pixels, shape.channels),
        [=](Trial& trial, PlainKernels& plain) {
          for (const Role role : kRoles) {
            const ConstView x = trial.input(role, trial.normal(shape.size(), 1, -4));
            for (const Reduction op : {Reduction::sum, Reduction::max}) {
              plain.reduce({op, shape.samples, shape.pixels, shape.channels, x,
                            trial.output("y", shape.samples * shape.channels)});
            }
          }
        });
  }
}

void add_products(KernelCases& cases) {
  for (const Matmul& shape :
       {Matmul{1, 32, 3, 1280}, {1, 1, 1000, 70}, {1, 131, 77, 300}, {3, 5, 9, 7}, {1, 2, 2, 1}}) {
    add(cases, fmt::format("matmul {}x{}x{}x{}", shape.batch, shape.m, shape.n, shape.k),
        [=](Trial& trial, PlainKernels& plain) {
          Matmul args = shape;
          args.a = trial.input(trial.normal(args.batch * args.m * args.k));
          args.b = trial.input(trial.normal(args.batch * args.k * args.n));
          for (int form = 0; form < 4; ++form) {
            args.transpose_a = form / 2 == 1;
            args.transpose_b = form % 2 == 1;
            args.c = trial.output(fmt::format("form {}", form), args.batch * args.m * args.n);
            plain.matmul(args);
          }
        });
  }

  const auto add_convolution = [&](const Window& w, bool depthwise) {
    add(cases, (depthwise ? "depthwise " : "convolve ") + describe(w), [=](Trial& trial, PlainKernels& plain) {
      const auto forward = depthwise ? &PlainKernels::depthwise : &PlainKernels::convolve;
      const auto backward = depthwise ? &PlainKernels::depthwise_backward : &PlainKernels::convolve_backward;
      const int64_t weights = w.taps() * w.channels * (depthwise ? 1 : w.out_channels), inputs = w.input().size();
      const ConstView x{trial.input(trial.normal(inputs))}, weight{trial.input(trial.normal(weights))};
      const ConstView y_grad{trial.input(trial.normal(w.output().size()))};
      (plain.*forward)({w, x, weight, {trial.output("y", w.output().size())}});
      (plain.*backward)({w, x, weight, y_grad, {trial.output("dx", inputs)}, trial.output("dw", weights)});
      (plain.*backward)({w, x, weight, y_grad, {}, trial.output("dw alone", weights)});
      (plain.*backward)({w, x, weight, y_grad, {trial.output("dx alone", inputs)}, nullptr});
    });
  };
  for (const Window& w : {window_of({2, 21, 18, 3, 3, 2, true, 32}), window_of({3, 9, 7, 24, 1, 1, false, 144}),
                          window_of({2, 9, 7, 20, 1, 2, false, 11}), window_of({2, 8, 9, 17, 3, 1, false, 19}),
                          window_of({1, 20, 20, 3, 7, 2, false, 8}), Window{2, 6, 9, 16, 1, 7, 1, 0, 3, 6, 9, 24},
                          Window{1, 10, 9, 8, 3, 3, 2, 0, 0, 4, 4, 8}}) {
    add_convolution(w, false);
  }
  for (const Window& w :
       {window_of({2, 14, 14, 32}), window_of({2, 15, 12, 24, 3, 2, true}), window_of({3, 7, 9, 40, 5}),
        window_of({1, 14, 14, 72, 5, 2}), window_of({2, 9, 8, 5, 7, 3}), window_of({2, 1, 2, 3, 3, 1}),
        Window{1, 10, 9, 8, 2, 3, 2, 0, 0, 5, 4, 8}, window_of({2, 9, 33, 8, 3, 2}),
        window_of({2, 6, 32, 12, 5, 2, true}), window_of({3, 1, 2, 4, 5}), window_of({2, 4, 23, 4, 5}),
        Window{2, 8, 18, 8, 3, 3, 2, 0, 0, 3, 8, 8}}) {
    add_convolution(w, true);
  }

  for (const Window& w :
       {window_of({2, 9, 12, 20, 3, 2}), window_of({1, 5, 5, 8}), Window{2, 7, 7, 33, 3, 3, 3, 0, 0, 2, 2, 33}}) {
    add(cases, "pool " + describe(w), [=](Trial& trial, PlainKernels& plain) {
      std::vector<float> values = trial.normal(w.input().size());
      for (float& value : values) value = std::max(value, 0.F);  // ties, as after a ReLU
      for (const Role role : kRoles) {
        trial.expect_precision(role);
        const ConstView x = trial.input(role, values), y_grad = trial.input(role, trial.normal(w.output().size()));
        for (const PoolKind kind : {PoolKind::max, PoolKind::average, PoolKind::average_with_padding}) {
          plain.pool({kind, w}, x, trial.output("y", role, w.output().size()));
          plain.pool_backward({kind, w}, x, y_grad, trial.output("dx", role, w.input().size()));
        }
      }
    });
  }
}

void add_norms(KernelCases& cases) {
  for (const Extent& extent : {Extent{2, 900, 24}, {7, 1, 515}, {3, 49, 3}}) {
    for (const bool use_batch : {true, false}) {
      const auto name =
          fmt::format("batch norm {}x{}x{}, use_batch {}", extent.samples, extent.pixels, extent.channels, use_batch);
      add(cases, name, [=](Trial& trial, PlainKernels& plain) {
        const float *x = trial.input(trial.normal(extent.size(), 2, 1)),
                    *y_grad = trial.input(trial.normal(extent.size()));
        const Norm forward = trial.fresh_norm("norm", extent.channels, use_batch);
        plain.batch_norm(extent, forward, x, trial.output("y", extent.size()));
        const Norm backward = trial.norm_for_gradient("norm", extent.channels, use_batch);
        plain.batch_norm_backward(extent, backward, x, y_grad, trial.output("dx", extent.size()));
        plain.batch_norm_backward(extent, trial.norm_for_gradient("alone", extent.channels, use_batch), x, y_grad,
                                  nullptr);
      });
    }
  }
  add(cases, "batch norm, far mean", [](Trial& trial, PlainKernels& plain) {
    const Extent extent{4, 3000, 8};
    const float* x = trial.input(trial.normal(extent.size(), 1, 80));
    const Norm norm = trial.fresh_norm("norm", 8, true);
    plain.batch_norm(extent, norm, x, trial.output("y", extent.size()));
  });
}

void add_losses(KernelCases& cases) {
  for (const Extent& shape : {Extent{32, 1, 3}, {5, 1, 1000}, {300, 1, 2}, {1, 1, 37}}) {
    const int rows = shape.samples, classes = shape.channels;
    add(cases, fmt::format("softmax and losses {}x{}", rows, classes), [=](Trial& trial, PlainKernels& plain) {
      std::vector<float> logits = trial.normal(shape.size(), 3);
      if (rows > 1) logits[0] = 200;
      std::vector<int32_t> labels(rows);
      for (int32_t& label : labels) label = static_cast<int32_t>(trial.random().below(classes));
      Loss args{.rows = rows, .classes = classes, .logits = trial.input(logits), .labels = trial.input(labels)};
      plain.softmax(args.logits, trial.output("softmax", shape.size()), rows, classes);
      for (const LossKind kind : {LossKind::cross_entropy, LossKind::sigmoid_cross_entropy, LossKind::squared_error,
                                  LossKind::binary_cross_entropy}) {
        for (const bool weighted : {false, true}) {
          args.kind = kind;
          args.smoothing = weighted ? 0.11F : 0;
          args.focus = weighted ? 1.5F : 0;
          args.class_weights = weighted ? trial.input(trial.uniform(classes, 0.5F, 2)) : nullptr;
          args.loss = trial.output(fmt::format("loss {}", number(kind)), 1);
          args.logit_grad = trial.output(fmt::format("gradient {}", number(kind)), shape.size());
          plain.loss(args);
        }
        Loss dense = args;
        std::vector<float> mask(shape.size());
        for (float& known : mask) known = trial.random().below(4) > 0 ? 1 : 0;
        dense.targets = trial.input(trial.uniform(shape.size(), 0, 1));
        dense.mask = trial.input(mask);
        dense.loss = trial.output(fmt::format("dense loss {}", number(kind)), 1);
        dense.logit_grad = trial.output(fmt::format("dense gradient {}", number(kind)), shape.size());
        plain.loss(dense);
      }
    });
  }
}

void add_updates(KernelCases& cases) {
  for (const UpdateKind kind : {UpdateKind::sgd, UpdateKind::adam, UpdateKind::adamw, UpdateKind::rmsprop,
                                UpdateKind::rmsprop_tf, UpdateKind::clip_only}) {
    add(cases, fmt::format("update {}", number(kind)), [=](Trial& trial, PlainKernels& plain) {
      constexpr int kCount = 16 * 1201;
      Update args{.rule = {kind, kind == UpdateKind::sgd, 0.9F, 0.1F, 0.01F, 1e-3F, 0.1F, 100},
                  .state = trial.state(std::vector<UpdateState>{{.learning_rate = 0.05F}}),
                  .count = kCount,
                  .decayed = 16 * 700,
                  .weights = trial.updated("weights", trial.normal(kCount, 0.1F)),
                  .first = trial.updated("first", std::vector<float>(kCount)),
                  .second = !has_second_average(kind) ? nullptr : trial.updated("second", trial.uniform(kCount, 0, 1))};
      trial.watch("norm, scale and corrections", &args.state->gradient_norm, 4);
      for (const float deviation : {1.F, NAN, 0.1F}) {  // clipped, refused, and taken as it is
        args.gradients = trial.input(trial.normal(kCount, deviation));
        plain.update(args);
        args.rate_factors = trial.input(trial.uniform(kCount / Update::kRun, 0, 3));
      }
    });
  }
}

void add_augments(KernelCases& cases) {
  for (const int channels : {1, 3}) {
    for (const bool is_cubic : {false, true}) {
      add(cases, fmt::format("augment, {} channels{}", channels, is_cubic ? ", cubic" : ""),
          [=](Trial& trial, PlainKernels& plain) {
            std::vector<uint8_t> pixels(4 * 23 * 36 * channels);
            for (uint8_t& pixel : pixels) pixel = trial.random().below(256);
            const std::vector<ImageTransform> transforms{
                {3},
                {0, {-1, 0, 36, 0, 1, 0}, 0.005F, -0.1F, {2, 9, 30, 37}},
                {3, {0.9F, 0.2F, -3.3F, -0.2F, 0.9F, 4.6F}},
                {1, {1, 0, 500, 0, 1, -500}},
                {.image = 2,
                 .m = {1.4F, 0, -6.1F, 0, 1.7F, -5.2F},
                 .mixed = {3, 20, 1, 35},
                 .share = 0.3F,
                 .partner = 5},
                {1, {0.8F, 0.1F, 0.3F, -0.1F, 0.8F, 2.6F}, 0.003F, 0.1F, {5, 8, 0, 9}}};
            plain.augment({.batch = 5,
                           .height = 21,
                           .width = 37,
                           .source_height = 23,
                           .source_width = 36,
                           .channels = channels,
                           .is_cubic = is_cubic,
                           .images = trial.input(pixels),
                           .transforms = trial.input(transforms),
                           .mean = {0.4F, 0.5F, 0.6F},
                           .inverse_deviation = {4, 3, 2},
                           .output = trial.output("output", 5 * 21 * 37 * 3)});
          });
    }
  }
}

}  // namespace

KernelCases plain_cases() {
  KernelCases cases;
  for (const int count : {5, 20011}) add_elementwise(cases, count);
  add_walks(cases);
  add_products(cases);
  add_norms(cases);
  add_losses(cases);
  add_updates(cases);
  add_augments(cases);
  cases += conv_norm_cases();
  return cases;
}

}  // namespace effnet::testing
