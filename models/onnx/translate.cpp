// From effnet's ops to ONNX's, as a trace shows them.
//
// The layouts differ: an image is NHWC here and NCHW there. So each tensor of four axes stands for an ONNX value with
// its channels moved to the front, and axes and weights are moved to match. Only a reshape can tell the difference.
#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <map>
#include <tuple>

#include "effnet/kernels/platform/error.h"
#include "effnet/models/onnx/translate.h"
#include "effnet/tensor/trace.h"

namespace effnet::onnx_graph {
namespace {

// Tells tensors apart without keeping them alive: no two writes to a device's memory have the same version.
using Identity = std::tuple<uint64_t, const float*, Shape>;

Identity identity_of(const Tensor& x) { return {x.version(), x.data(), x.shape()}; }

// Where ONNX has this axis of x.
int64_t moved_axis(const Tensor& x, int axis) { return x.rank() == 4 ? std::array{0, 2, 3, 1}.at(axis) : axis; }

// Whether NHWC and NCHW put its values in different orders.
bool order_differs(const Tensor& x) { return x.rank() == 4 && x.size(1) * x.size(2) > 1; }

std::vector<Attribute> window_attributes(const kernels::Window& w) {
  // Padding that no window reaches is kept, because runtimes are fastest when both sides have the same.
  const auto after = [&](int before, int size, int kernel, int outputs) {
    return std::max((outputs - 1) * w.stride + kernel - size - before, before);
  };
  return {{"kernel_shape", Integers{w.kernel_height, w.kernel_width}},
          {"strides", Integers{w.stride, w.stride}},
          {"pads", Integers{w.pad_top, w.pad_left, after(w.pad_top, w.height, w.kernel_height, w.out_height),
                            after(w.pad_left, w.width, w.kernel_width, w.out_width)}}};
}

class Translator {
 public:
  Translator(const Module& network, const Tensor& images) : values_{{identity_of(images), kInputName}} {
    for (const Parameter& parameter : network.tensors()) stored_[identity_of(parameter.tensor)] = parameter.name;
    graph_.input = {images.size(3), images.size(1), images.size(2)};
  }

  void add(const TracedOp& op) { values_[identity_of(op.output)] = translate(op); }

  Graph finish(const Tensor& output) {
    graph_.nodes.push_back({"Identity", {value(output)}, {}, kOutputName});
    graph_.output = {output.shape().begin() + 1, output.shape().end()};
    return std::move(graph_);
  }

 private:
  std::string translate(const TracedOp& op) {
    const std::map<std::string_view, const char*> alike{
        {"add", "Add"},         {"subtract", "Sub"}, {"multiply", "Mul"},   {"divide", "Div"}, {"maximum", "Max"},
        {"relu", "Relu"},       {"tanh", "Tanh"},    {"exp", "Exp"},        {"log", "Log"},    {"sqrt", "Sqrt"},
        {"sigmoid", "Sigmoid"}, {"abs", "Abs"},      {"softmax", "Softmax"}};
    if (const auto found = alike.find(op.name); found != alike.end()) return node(found->second, operands(op));

    const OpSettings& settings = op.settings;
    const std::string x = value(op.inputs.at(0));
    if (op.name == "silu") return node("Mul", {x, node("Sigmoid", {x})});
    if (op.name == "relu6") return node("Clip", {x, constant(Tensor::full({}, 0)), constant(Tensor::full({}, 6))});
    if (op.name == "affine") return affine(x, settings.scale, settings.shift);
    if (op.name == "conv2d" || op.name == "depthwise_conv2d") return convolution(x, op.inputs.at(1), settings.window);
    if (op.name == "max_pool") return node("MaxPool", {x}, window_attributes(settings.window));
    if (op.name == "average_pool") {
      std::vector<Attribute> attributes = window_attributes(settings.window);
      attributes.push_back({"count_include_pad", int64_t{settings.count_padding}});
      return node("AveragePool", {x}, attributes);
    }
    if (op.name == "batch_norm") {
      return node("BatchNormalization",
                  {x, value(op.inputs.at(1)), value(op.inputs.at(2)), value(settings.mean), value(settings.variance)},
                  {{"epsilon", settings.epsilon}});
    }
    if (op.name == "matmul" && op.output.rank() == 2) {
      return node("Gemm", operands(op),
                  {{"transA", int64_t{settings.transpose_a}}, {"transB", int64_t{settings.transpose_b}}});
    }
    if ((op.name == "mean" || op.name == "max") && settings.axes == std::vector{1, 2} && op.output.rank() == 2) {
      return node("Flatten", {node(op.name == "mean" ? "GlobalAveragePool" : "GlobalMaxPool", {x})});
    }
    if (op.name == "concatenate")
      return node("Concat", operands(op), {{"axis", moved_axis(op.output, settings.axes[0])}});
    if (op.name == "reshape" && !order_differs(op.output)) return reshape(op.inputs[0], op.output.shape());
    throw Error(fmt::format("{} of {} has no translation to ONNX", op.name, to_string(op.inputs[0].shape())));
  }

  std::string affine(std::string x, float scale, float shift) {
    if (scale != 1) x = node("Mul", {x, constant(Tensor::full({}, scale))});
    return shift != 0 ? node("Add", {x, constant(Tensor::full({}, shift))}) : x;
  }

  // ONNX wants [out][in][height][width]. A depthwise convolution is one with a group for each channel.
  std::string convolution(const std::string& x, const Tensor& weight, const kernels::Window& window) {
    const bool depthwise = weight.rank() == 3;
    const Tensor moved = depthwise
                             ? permute(effnet::reshape(weight, {1, weight.size(0), weight.size(1), -1}), {3, 0, 1, 2})
                             : permute(weight, {0, 3, 1, 2});
    std::vector<Attribute> attributes = window_attributes(window);
    attributes.push_back({"group", int64_t{depthwise ? window.channels : 1}});
    return node("Conv", {x, constant(moved, stored_name(weight))}, attributes);
  }

  std::string reshape(const Tensor& x, Shape shape) {
    if (shape.size() == 4) shape = {shape[0], shape[3], 1, 1};
    shape.at(0) = 0;  // the batch's size, whatever it is
    const std::string in_order =
        order_differs(x) ? node("Transpose", {value(x)}, {{"perm", Integers{0, 2, 3, 1}}}) : value(x);
    return node("Reshape", {in_order, constant(shape)});
  }

  // Shapes are matched from their last axes, so there a bias for the channels needs two more.
  std::vector<std::string> operands(const TracedOp& op) {
    std::vector<std::string> names;
    for (const Tensor& x : op.inputs) {
      const bool is_bias = op.output.rank() == 4 && x.rank() == 1;
      names.push_back(is_bias ? constant(x.alias({x.size(), 1, 1}), stored_name(x)) : value(x));
    }
    return names;
  }

  // An earlier op's result, or else one of the network's tensors as it is.
  std::string value(const Tensor& x) {
    const auto found = values_.find(identity_of(x));
    return found != values_.end() ? found->second : values_[identity_of(x)] = constant(x, stored_name(x));
  }

  // Anything else might depend on the image, and must not be written down as a constant.
  const std::string& stored_name(const Tensor& x) const {
    const auto found = stored_.find(identity_of(x));
    if (found != stored_.end()) return found->second;
    throw Error(fmt::format("a tensor of {} is neither the network's nor the result of an op, so it cannot be exported",
                            to_string(x.shape())));
  }

  std::string constant(decltype(Constant::value) value, std::string name = "") {
    if (name.empty()) name = fmt::format("constant_{}", graph_.constants.size());
    graph_.constants.push_back({name, std::move(value)});
    return name;
  }

  std::string constant(const Tensor& x, std::string name = "") {
    return constant(Floats{x.shape(), x.values()}, std::move(name));
  }

  std::string node(const char* type, std::vector<std::string> inputs, std::vector<Attribute> attributes = {}) {
    std::string output = fmt::format("{}_{}", type, graph_.nodes.size());
    graph_.nodes.push_back({type, std::move(inputs), std::move(attributes), output});
    return output;
  }

  Graph graph_;
  std::map<Identity, std::string> values_, stored_;
};

}  // namespace

Graph trace(const std::function<Tensor(const Tensor&)>& forward, const Module& network, int size) {
  const Device device = network.parameters().at(0).device();
  const NoGrad no_grad;
  const Fusion unfused(device, false);
  const Tensor images = Tensor::zeros({1, size, size, 3}, device);
  Translator translator(network, images);
  const Trace trace([&](const TracedOp& op) { translator.add(op); });
  return translator.finish(forward(images));
}

}  // namespace effnet::onnx_graph
