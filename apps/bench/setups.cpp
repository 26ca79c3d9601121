#include "effnet/apps/bench/setups.h"

#include "effnet/layers/fused/fusion.h"

namespace effnet::bench {
namespace {

using kernels::FusedKernels;
using NormUse = Operands::NormUse;

// Forward, a pass settles the norm of what it writes. Backward, it settles the gradient of the norm of what it read.
NormUse as_writer(Direction direction) { return direction == Direction::forward ? NormUse::settles : NormUse::reads; }
NormUse as_reader(Direction direction) {
  return direction == Direction::forward ? NormUse::reads : NormUse::settles_gradient;
}

// What the forward pass writes, the backward pass reads.
kernels::View written(Operands& operands, int64_t count, DType type, Direction direction) {
  return direction == Direction::forward ? operands.output(count, type) : operands.input(count, type);
}

template <class Pass>
Call call_of(const Operands& operands, void (FusedKernels::*kernel)(const Pass&), const Pass& pass) {
  return [=, fused = operands.device().backend().fused()] { (fused->*kernel)(pass); };
}

// A backward pass may compute E again in place of reading it, so its E must be the true one.
template <class Pass>
void compute_e(Operands& operands, void (FusedKernels::*forward)(const Pass&), Pass pass) {
  pass.e_norm = operands.norm(pass.e_norm.channels, NormUse::reads);
  call_of(operands, forward, pass)();
}

// Without the projection. The squeeze pass writes what the others read.
template <class Pass>
Pass excite_pass(Operands& operands, const kernels::BlockShape& block, DType type, bool squeezes) {
  const kernels::Extent wide = block.depthwise.output();
  const bool backward = std::is_same_v<Pass, kernels::ProjectBackward>;
  const auto per_sample = [&](int count, Range range) {
    const int64_t size = int64_t{wide.samples} * count;
    return squeezes ? operands.output(size).as<float>() : operands.floats(size, range);
  };
  return {.shape = {wide.samples, wide.pixels, block.out_channels, wide.channels},
          .d = operands.input(wide.size(), type),
          .d_norm = operands.norm(wide.channels, backward ? NormUse::settles_gradient : NormUse::reads),
          .excite = {block.squeezed, operands.weight(block.squeezed, wide.channels, type, backward),
                     operands.weight(block.squeezed, 1, type, backward),
                     operands.weight(wide.channels, block.squeezed, type, backward),
                     operands.weight(wide.channels, 1, type, backward), per_sample(wide.channels, {0, 1}),
                     per_sample(block.squeezed, {}), per_sample(wide.channels, {0, 1})}};
}

// Gives every tensor of the layer values from `operands`.
void adopt_weights(const Module& layer, Operands& operands) {
  for (Parameter& parameter : layer.tensors()) {
    const Shape& shape = parameter.tensor.shape();
    Range range = parameter.name.ends_with("weight") || parameter.name.ends_with("var") ? kNearOne : kSmall;
    if (shape.size() > 1) range = weight_range(parameter.tensor.size() / parameter.file_shape()[0]);
    parameter.tensor.rebind(operands.tensor(shape, DType::f32, range));
  }
}

}  // namespace

Setup stem_setup(const kernels::Window& window, Direction direction, DType type, DType stem_type) {
  return [=](Operands& operands) {
    const bool backward = direction == Direction::backward;
    const int64_t size = window.output().size();
    const kernels::StemForward pass{
        window, operands.floats(window.input().size()),
        operands.weight(window.out_channels, window.taps() * window.channels, type, backward),
        written(operands, size, stem_type, direction), operands.norm(window.out_channels, as_writer(direction))};
    if (!backward) return call_of(operands, &FusedKernels::stem_forward, pass);
    compute_e(operands, &FusedKernels::stem_forward, pass);
    return call_of(operands, &FusedKernels::stem_backward,
                   {window, pass.image, pass.weight, pass.e, pass.e_norm, operands.input(size, type)});
  };
}

Setup expand_setup(const kernels::PointwiseShape& shape, bool has_skip, Direction direction, DType type) {
  return [=](Operands& operands) {
    const bool backward = direction == Direction::backward;
    const int64_t narrow = shape.rows() * shape.narrow, wide = shape.rows() * shape.wide;
    const kernels::ExpandForward pass{
        shape, operands.input(narrow, type), operands.weight(shape.wide, shape.narrow, type, backward),
        written(operands, wide, type, direction), operands.norm(shape.wide, as_writer(direction))};
    if (!backward) return call_of(operands, &FusedKernels::expand_forward, pass);
    compute_e(operands, &FusedKernels::expand_forward, pass);
    return call_of(operands, &FusedKernels::expand_backward,
                   {shape, pass.x, pass.weight, pass.e, pass.e_norm, operands.input(wide, type),
                    has_skip ? operands.input(narrow, type) : kernels::View(), operands.output(narrow, type)});
  };
}

Setup depthwise_setup(const kernels::Window& window, bool activates, Direction direction, DType type,
                      DType input_type) {
  return [=](Operands& operands) {
    const bool backward = direction == Direction::backward;
    const int channels = window.channels;
    const kernels::DepthwiseForward pass{window,
                                         operands.input(window.input().size(), input_type),
                                         activates ? operands.norm(channels, as_reader(direction)) : kernels::Norm(),
                                         operands.weight(channels, window.taps(), type, backward),
                                         written(operands, window.output().size(), type, direction),
                                         operands.norm(channels, as_writer(direction))};
    if (!backward) return call_of(operands, &FusedKernels::depthwise_forward, pass);
    const int64_t gates = int64_t{window.batch} * channels;
    return call_of(
        operands, &FusedKernels::depthwise_backward,
        {window, pass.e, pass.e_norm, pass.weight, pass.d, pass.d_norm, operands.input(window.output().size(), type),
         operands.floats(gates, {0, 1}), operands.floats(gates, kSmall), operands.output(window.input().size(), type)});
  };
}

Setup bare_depthwise_setup(const kernels::Window& window, Direction direction, DType type) {
  return [=](Operands& operands) -> Call {
    const bool backward = direction == Direction::backward;
    const Device device = operands.device();
    const kernels::ConstView x = operands.input(window.input().size(), type);
    const kernels::Weight weight = operands.weight(window.channels, window.taps(), type, backward);
    if (!backward) {
      const kernels::DepthwiseForward pass{
          .window = window, .e = x, .weight = weight, .d = operands.output(window.output().size(), type)};
      if (!device.is_host()) return call_of(operands, &FusedKernels::depthwise_forward, pass);
      return [=] { device.kernels().depthwise({window, x, {weight.value}, pass.d}); };
    }
    const kernels::ConstView y_grad = operands.input(window.output().size(), type);
    const kernels::View x_grad = operands.output(window.input().size(), type);
    const kernels::DepthwiseBackward pass{
        .window = window, .e = x, .weight = weight, .g = y_grad, .normed_e_grad = x_grad};
    if (!device.is_host()) return call_of(operands, &FusedKernels::depthwise_backward, pass);
    return [=] { device.kernels().depthwise_backward({window, x, {weight.value}, y_grad, x_grad, weight.grad}); };
  };
}

Setup squeeze_setup(const kernels::BlockShape& block, DType type) {
  return [=](Operands& operands) {
    return call_of(operands, &FusedKernels::squeeze_forward,
                   excite_pass<kernels::ProjectForward>(operands, block, type, true));
  };
}

Setup project_setup(const kernels::BlockShape& block, Direction direction, DType type) {
  return [=](Operands& operands) {
    const kernels::Extent wide = block.depthwise.output();
    if (direction == Direction::forward) {
      auto pass = excite_pass<kernels::ProjectForward>(operands, block, type, false);
      pass.weight = operands.weight(block.out_channels, wide.channels, type, false);
      pass.o = operands.output(block.output().size(), type);
      pass.o_norm = operands.norm(block.out_channels, NormUse::settles);
      return call_of(operands, &FusedKernels::project_forward, pass);
    }
    auto pass = excite_pass<kernels::ProjectBackward>(operands, block, type, false);
    pass.weight = operands.weight(block.out_channels, wide.channels, type, true);
    pass.o_grad = operands.input(block.output().size(), type);
    pass.g = operands.output(wide.size(), type);
    pass.squeeze_grad = operands.output(int64_t{wide.samples} * wide.channels).as<float>();
    return call_of(operands, &FusedKernels::project_backward, pass);
  };
}

Setup output_setup(const kernels::BlockShape& block, Direction direction, DType type) {
  return [=](Operands& operands) {
    const int64_t size = block.output().size();
    const kernels::ConstView o = operands.input(size, type);
    const kernels::Norm norm = operands.norm(block.out_channels, as_reader(direction));
    if (direction == Direction::forward) {
      const kernels::View x = block.has_skip ? operands.input(size, type) : kernels::View();
      return call_of(operands, &FusedKernels::output_forward,
                     {block.output(), o, norm, /*keep=*/nullptr, x, operands.output(size, type)});
    }
    return call_of(
        operands, &FusedKernels::output_backward,
        {block.output(), o, norm, /*keep=*/nullptr, operands.input(size, type), operands.output(size, type)});
  };
}

Setup head_pool_setup(kernels::Extent extent, Direction direction, DType type) {
  return [=](Operands& operands) {
    const int64_t pooled = int64_t{extent.samples} * extent.channels;
    const kernels::ConstView e = operands.input(extent.size(), type);
    const kernels::Norm norm = operands.norm(extent.channels, as_reader(direction));
    if (direction == Direction::forward) {
      return call_of(operands, &FusedKernels::head_pool_forward,
                     {extent, e, norm, operands.output(pooled).as<float>()});
    }
    return call_of(operands, &FusedKernels::head_pool_backward,
                   {extent, e, norm, operands.floats(pooled), operands.output(extent.size(), type)});
  };
}

Setup layer_setup(const LayerCall& call) {
  struct State {
    std::shared_ptr<Module> layer;
    Tensor x, upstream, y, y_grad, x_grad;
  };
  return [=](Operands& operands) -> Call {
    const SkipInitialization overwritten;
    const Device device = operands.device();
    const auto state = std::make_shared<State>(State{call.make(), operands.tensor(call.input, call.input_type)});
    adopt_weights(*state->layer, operands);
    state->layer->train(call.trains);
    operands.add_result([state] { return state->y; });
    const auto forward = [=](const Tensor& x) {
      const Fusion fusion(device, call.fuses);
      state->y = {};
      return call.forward(*state->layer, x);
    };
    Call infer = [=] {
      const NoGrad no_grad;
      state->y = forward(state->x);
    };
    if (!call.trains) return infer;

    infer();  // for the output's shape
    state->y_grad = operands.tensor(state->y.shape(), call.input_type);
    state->upstream = Tensor::zeros({}, device).set_requires_grad();
    operands.add_result([state] { return state->x_grad; });
    for (const Tensor& parameter : state->layer->parameters()) {
      // Not the biases' gradients: one that a batch norm follows is zero but for rounding.
      if (parameter.rank() > 1) operands.add_result([parameter] { return parameter.grad(); });
    }
    return [=] {
      const ScaledGradients as_in_training;
      state->x_grad = {};
      // As if an earlier layer had made x, so its gradient is handed over and not added up.
      const Tensor y = forward(record("input", state->x, {state->upstream}, [state](const Tensor& grad) {
        state->x_grad = grad;
        return Gradients{};
      }));
      y.backward(state->y_grad);
      state->y = y.detach();
    };
  };
}

Setup loss_setup(kernels::LossKind kind, int rows, int classes) {
  return [=](Operands& operands) -> Call {
    Random random(0);
    std::vector<int32_t> labels(rows);
    for (int32_t& label : labels) label = static_cast<int32_t>(random.below(classes));
    const kernels::Loss loss{.kind = kind,
                             .rows = rows,
                             .classes = classes,
                             .smoothing = 0.1F,
                             .logits = operands.floats(int64_t{rows} * classes, {-4, 4}),
                             .labels = operands.upload(labels),
                             .loss = operands.output(1).as<float>(),
                             .logit_grad = operands.output(int64_t{rows} * classes).as<float>()};
    return [loss, device = operands.device()] { device.kernels().loss(loss); };
  };
}

// The rate is large, so that a wrong step shows in the weights.
Setup update_setup(kernels::UpdateKind kind, int64_t parameters) {
  return [=](Operands& operands) -> Call {
    const int64_t count = kernels::round_up<int64_t>(parameters, 16);
    const kernels::Update update{.rule = {kind, false, 0.9F, 0.1F, 0.01F, 1e-3F, 0.01F},
                                 .state = operands.upload<kernels::UpdateState>({{.learning_rate = 0.1F}}),
                                 .count = count,
                                 .decayed = count,
                                 .weights = operands.updated(count, kSmall),
                                 .gradients = operands.floats(count),
                                 .first = operands.updated(count, {}),
                                 .second = has_second_average(kind) ? operands.updated(count, kNearOne) : nullptr};
    return [update, device = operands.device()] { device.kernels().update(update); };
  };
}

}  // namespace effnet::bench
