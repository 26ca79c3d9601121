#include "effnet/apps/bench/operation.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "effnet/layers/ops/strides.h"

namespace effnet::bench {
namespace {

void run_plain(const Operation& operation, const Arguments& arguments, kernels::PlainKernels& plain) {
  using enum Operation::Kind;
  const kernels::Window& w = operation.window;
  const kernels::Extent in = w.input();
  const bool forward = operation.pass == Operation::Pass::forward;
  float *x = arguments.x.as<float>(), *weight = arguments.weight.as<float>(), *y = arguments.y.as<float>();
  auto* x_grad = arguments.x_grad.as<float>();
  const kernels::ConvolveBackward gradients{w, {x}, {weight}, {y}, {x_grad}, arguments.weight_grad.as<float>()};

  switch (operation.kind) {
    case convolution: return forward ? plain.convolve({w, {x}, {weight}, {y}}) : plain.convolve_backward(gradients);
    case depthwise: return forward ? plain.depthwise({w, {x}, {weight}, {y}}) : plain.depthwise_backward(gradients);
    case batch_norm:
      return forward ? plain.batch_norm(in, arguments.norm, x, y)
                     : plain.batch_norm_backward(in, arguments.norm, x, y, x_grad);
    case silu:
      return forward ? plain.unary(kernels::Unary::silu, x, y, in.size())
                     : plain.unary_backward(kernels::Unary::silu, x, y, x_grad, in.size());
    case mean:
      plain.reduce({kernels::Reduction::sum, in.samples, in.pixels, in.channels, {x}, y});
      return plain.affine(y, y, int64_t{in.samples} * in.channels, 1.F / static_cast<float>(in.pixels), 0);
    case gate: {
      const Shape shape{in.samples, in.pixels, in.channels};
      return plain.binary(kernels::Binary::multiply, make_walk(shape, dense_strides(shape), {in.channels, 0, 1}), {x},
                          {weight}, {y});
    }
    case softmax: return plain.softmax(x, y, in.rows(), in.channels);
  }
}

// In place, on the host.
void transpose(float* matrix, int rows, int columns) {
  const std::vector<float> before(matrix, matrix + rows * columns);
  for (int i = 0; i < rows * columns; ++i) matrix[i % columns * rows + i / columns] = before[i];
}

}  // namespace

std::string name_of(const Operation& operation) {
  constexpr std::array kKinds{"convolution", "depthwise", "batch_norm", "silu", "mean", "gate", "softmax"};
  constexpr std::array kPasses{"forward", "input_gradient", "weight_gradient"};
  return fmt::format("{}_{}", operation.is_pointwise() ? "pointwise" : kKinds[static_cast<int>(operation.kind)],
                     kPasses[static_cast<int>(operation.pass)]);
}

std::string shape_name(const Operation& operation) {
  const kernels::Window& w = operation.window;
  std::string name = fmt::format("{}px_{}", w.height, w.channels);
  if (operation.kind == Operation::Kind::convolution) name += fmt::format("-{}", w.out_channels);
  if (operation.is_convolution() && !operation.is_pointwise()) name += fmt::format("_k{}s{}", w.kernel_width, w.stride);
  return name;
}

Arguments arguments_of(const Operation& operation, Operands& operands) {
  using enum Operation::Kind;
  using enum Operation::Pass;
  const kernels::Window& w = operation.window;
  const DType type = operation.type;
  const int64_t x_size = w.input().size(), per_sample = int64_t{w.batch} * w.channels;
  const int64_t fan_in = w.taps() * (operation.kind == convolution ? w.channels : 1);
  const int64_t y_size = operation.is_convolution() ? w.output().size() : operation.kind == mean ? per_sample : x_size;

  Arguments arguments;
  arguments.x = operands.input(x_size, type);
  arguments.y = operation.pass == forward ? operands.output(y_size, type) : operands.input(y_size, type);
  if (operation.pass == input_gradient) arguments.x_grad = operands.output(x_size, type);
  if (operation.pass == weight_gradient) arguments.weight_grad = operands.output(fan_in * w.out_channels, type);
  if (operation.is_convolution())
    arguments.weight = operands.input(fan_in * w.out_channels, type, weight_range(fan_in));
  if (operation.kind == gate) arguments.weight = operands.input(per_sample, type, {0, 1});
  if (operation.kind == batch_norm) {
    // A rival keeps its statistics in another form. They show in y.
    using enum Operands::NormUse;
    arguments.norm = operands.norm(w.channels, operation.pass == forward ? reads : settles_gradient);
  }
  return arguments;
}

Setup plain_setup(const Operation& operation, Filters filters) {
  return [=](Operands& operands) -> Call {
    const Arguments arguments = arguments_of(operation, operands);
    const Device device = operands.device();
    if (operation.kind != Operation::Kind::depthwise || filters == Filters::by_tap) {
      return [=] { run_plain(operation, arguments, device.kernels()); };
    }
    const kernels::Window& w = operation.window;
    transpose(arguments.weight.as<float>(), w.channels, w.taps());
    return [=] {
      run_plain(operation, arguments, device.kernels());
      if (arguments.weight_grad) transpose(arguments.weight_grad.as<float>(), w.taps(), w.channels);
    };
  };
}

}  // namespace effnet::bench
