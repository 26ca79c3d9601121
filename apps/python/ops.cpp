// Functions of tensors: the library's ops and losses, and ops whose gradient is written in Python.
#include <set>

#include "effnet/apps/python/arrays.h"
#include "effnet/apps/python/options.h"
#include "effnet/layers/modules/convolution.h"
#include "effnet/layers/ops/loss.h"
#include "effnet/layers/ops/pool.h"
#include "effnet/tensor/backward.h"

namespace effnet::python {
namespace {

using MaybeTensor = std::optional<TensorLike>;

// An array goes to the device of the tensor beside it.
template <class Op>
Tensor of_two(const TensorLike& left, const TensorLike& right, const Op& op) {
  const Tensor a = tensor_of(left, device_of(right)), b = tensor_of(right, a.device());
  return in_engine([&] { return op(a, b); });
}

template <class Op>
Tensor of_one(const TensorLike& values, const Op& op) {
  const Tensor x = tensor_of(values);
  return in_engine([&] { return op(x); });
}

void bind_elementwise(nb::module_& core) {
  const auto add = [&](const char* name, Tensor (*op)(const Tensor&), const char* help) {
    core.def(
        name, [op](const TensorLike& x) { return of_one(x, op); }, "x"_a, help);
  };
  add("relu", relu, "max(x, 0)");
  add("relu6", relu6, "relu(x), but at most 6.");
  add("silu", silu, "x sigmoid(x), also called swish.");
  add("sigmoid", sigmoid, "1 / (1 + exp(-x))");
  add("tanh", tanh, "The hyperbolic tangent.");
  add("exp", exp, "e to the power of x.");
  add("log", log, "The natural logarithm.");
  add("sqrt", sqrt, "The square root.");
  add("softmax", softmax, "Over the last axis.");
  add("flatten", flatten, "To [batch, the rest].");
  add("global_average_pool", global_average_pool, "The mean of each feature map: [batch, channels].");
  add("global_max_pool", global_max_pool, "The largest value of each feature map: [batch, channels].");
  core.def(
      "maximum", [](const TensorLike& a, const TensorLike& b) { return of_two(a, b, maximum); }, "a"_a, "b"_a,
      "The larger of each two values. On a tie they share the gradient.");
  core.def(
      "concatenate",
      [](const std::vector<TensorLike>& parts, int axis) {
        std::vector<Tensor> tensors;
        tensors.reserve(parts.size());
        for (const TensorLike& part : parts) tensors.push_back(tensor_of(part, device_of(parts[0])));
        return in_engine([&] { return concatenate(tensors, axis); });
      },
      "tensors"_a, "axis"_a = 0, "Joins tensors along an axis.");
}

void bind_windows(nb::module_& core) {
  const auto add_convolution = [&](const char* name, auto convolve, const char* help) {
    const auto call = [convolve](const TensorLike& x, const TensorLike& weight, int stride,
                                 const std::string& padding) {
      return of_two(x, weight, [&](const Tensor& images, const Tensor& filters) {
        return convolve(images, filters, checked_side("stride", stride), padding_named(padding));
      });
    };
    core.def(name, call, "x"_a, "weight"_a, "stride"_a = 1, "padding"_a = "symmetric", help);
  };
  add_convolution(
      "conv2d", [](const auto&... arguments) { return conv2d(arguments...); },
      "A convolution with a weight of [out, height, width, in].\n\n"
      "The padding is \"symmetric\" (kernel // 2 on every side), \"same\" (as in TensorFlow) or \"none\".");
  add_convolution("depthwise_conv2d", depthwise_conv2d,
                  "A convolution in which every channel has its own filter. The weight is [height, width, channels].");
  for (const bool is_max : {true, false}) {
    core.def(
        is_max ? "max_pool" : "average_pool",
        [is_max](const TensorLike& images, const KernelArgument& kernel, std::optional<int> stride,
                 const std::string& padding) {
          const KernelSize size = kernel_of(kernel);
          if (!stride && size.height != size.width) throw UsageError("a window that is not square needs a stride");
          const Sliding sliding = sliding_of(kernel, stride.value_or(size.height), padding);
          return of_one(images,
                        [&](const Tensor& x) { return is_max ? max_pool(x, sliding) : average_pool(x, sliding); });
        },
        "x"_a, "kernel"_a, "stride"_a = nb::none(), "padding"_a = "none",
        "Over windows, which by default lie side by side. Padding counts in no window.");
  }
}

// Labels are i32 [batch], whatever their width was. A table of targets is f32.
Tensor targets_of(const TensorLike& given, Device device) {
  const Tensor values = tensor_of(given, device);
  if (values.rank() == 1 && values.dtype() == DType::u8)
    return tensor_of(numpy_of(values).attr("astype")("int32"), device);
  return values.rank() == 2 ? in_engine([&] { return as_f32(values); }) : values;
}

void add_loss(nb::module_& core, const char* name, kernels::LossKind kind, const char* help) {
  const auto loss = [kind](const TensorLike& input, const TensorLike& targets, float smoothing,
                           const MaybeTensor& class_weights, float focus, const MaybeTensor& mask) {
    if (!(smoothing >= 0 && smoothing <= 1)) throw UsageError("smoothing must be from 0 to 1");
    const Tensor logits = tensor_of(input), values = targets_of(targets, logits.device());
    const auto as_floats = [&](const MaybeTensor& given) {
      const Tensor x = given ? tensor_of(*given, logits.device()) : Tensor();
      return x ? in_engine([&] { return as_f32(x); }) : x;
    };
    const Tensor weights = as_floats(class_weights), known = as_floats(mask);
    return in_engine([&] { return classification_loss(kind, logits, {values, known}, {smoothing, weights, focus}); });
  };
  core.def(name, loss, "logits"_a, "targets"_a, nb::kw_only(), "smoothing"_a = 0.0, "class_weights"_a = nb::none(),
           "focus"_a = 0.0, "mask"_a = nb::none(), help);
}

void bind_losses(nb::module_& core) {
  using enum kernels::LossKind;
  add_loss(core, "cross_entropy", cross_entropy,
           "The mean loss of logits [batch, classes], for one class an image.\n\n"
           "The targets are labels [batch], or shares [batch, classes]. `mask` has that shape too, with 0 for a target "
           "to leave out. `focus` is the exponent of focal loss.");
  add_loss(core, "binary_cross_entropy", binary_cross_entropy,
           "As cross_entropy(), for any number of findings an image. It takes logits, not probabilities.");
  add_loss(core, "sigmoid_cross_entropy", sigmoid_cross_entropy,
           "As cross_entropy(), with a sigmoid for each class in place of the softmax.");
  add_loss(core, "softmax_squared_error", squared_error,
           "As cross_entropy(), but the squared difference of the softmax and the target.");
  core.def(
      "mean_squared_error",
      [](const TensorLike& prediction, const TensorLike& target) {
        return of_two(prediction, target, mean_squared_error);
      },
      "prediction"_a, "target"_a, "For regression. Both have the same shape.");
}

// A node keeps its op's name as a plain pointer.
const char* lasting_name(const std::string& name) {
  static auto& names = *new std::set<std::string>;
  return names.insert(name).first->c_str();
}

using MaybeGradients = std::vector<std::optional<Tensor>>;

// `gradients` takes the gradient of the output, and gives a list with a tensor or None for each input.
Tensor record_in_python(const std::string& name, const Tensor& output, const std::vector<Tensor>& inputs,
                        const nb::typed<nb::callable, MaybeGradients(Tensor)>& gradients) {
  const std::shared_ptr<PyObject> function = keep(gradients);
  const Backward backward = [function, inputs](const Tensor& grad) {
    MaybeGradients given;
    const Tensor own = grad.clone();  // other ops may share it, and Python could write to it
    {
      const BackwardPause pause;
      const WithPython python;
      given = nb::cast<MaybeGradients>(nb::handle(function.get())(own));
    }
    Gradients grads(inputs.size());
    for (size_t i = 0; i < grads.size(); ++i) {
      if (given.at(i) && inputs[i].requires_grad()) grads[i] = gradient_for(inputs[i], *given[i]);
    }
    return grads;
  };
  return in_engine([&] { return record(lasting_name(name), output, inputs, backward); });
}

}  // namespace

void bind_ops(nb::module_& core) {
  bind_elementwise(core);
  bind_windows(core);
  bind_losses(core);
  core.def("record", record_in_python);
  core.def("set_grad_enabled", set_grad_enabled);
  core.def(
      "seed",
      [](uint64_t seed, const std::string& device) {
        Device::cpu().seed(seed);
        device_named(device).seed(seed);
      },
      "seed"_a, "device"_a = "cpu", Engine(),
      "Restarts the random numbers of new weights, and those of dropout on this device.");
}

}  // namespace effnet::python
