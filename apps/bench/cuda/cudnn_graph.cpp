// The engines of cuDNN's graph API, for each operation that it has.
#include <fmt/core.h>

#include <array>
#include <set>

#include "effnet/apps/bench/cuda/cudnn.h"

namespace effnet::bench {
namespace {

namespace dnn = kernels::cuda::dnn;
using dnn::Descriptor;

// A graph of one operation, and where its tensors are.
class OperationGraph {
 public:
  OperationGraph(cudnnHandle_t handle, const Operation& operation)
      : operation_(operation), graph_(dnn::graph_of(handle, describe())) {}

  const Descriptor& graph() const { return graph_; }

  std::vector<const void*> addresses(const Arguments& arguments) const {
    std::vector<const void*> all;
    for (const Address& address_in : tensors_) all.push_back(address_in(arguments));
    return all;
  }

 private:
  using Address = std::function<const void*(const Arguments&)>;
  using Nhwc = std::array<int64_t, 4>;

  // No engine spreads the gate over two dimensions, so its pixels are one.
  Descriptor tensor(Address address, const Nhwc& shape, DType type, bool by_value = false) {
    const auto [n, h, w, c] = shape;
    const dnn::TensorLayout flat{{n, h * w, c}, {h * w * c, c, 1}};
    tensors_.push_back(std::move(address));
    return dnn::describe_tensor(std::ssize(tensors_),
                                operation_.kind == Operation::Kind::gate ? flat : dnn::TensorLayout::nhwc(n, h, w, c),
                                type, by_value);
  }
  Descriptor tensor(kernels::View Arguments::*view, const Nhwc& shape) {
    return tensor([view](const Arguments& a) { return (a.*view).data; }, shape, operation_.type);
  }
  Descriptor like_input(kernels::View Arguments::*view) {
    const kernels::Window& w = operation_.window;
    return tensor(view, {w.batch, w.height, w.width, w.channels});
  }
  Descriptor per_sample(kernels::View Arguments::*view) {
    return tensor(view, {operation_.window.batch, 1, 1, operation_.window.channels});
  }
  // `row` is a member of Norm: a pointer, or a function that gives one.
  template <class Row>
  Descriptor per_channel(Row row) {
    return tensor([row](const Arguments& a) { return std::invoke(row, a.norm); }, {1, 1, 1, operation_.window.channels},
                  DType::f32);
  }

  bool is_forward() const { return operation_.pass == Operation::Pass::forward; }

  Descriptor describe() {
    if (operation_.is_convolution()) return convolution();
    if (operation_.kind == Operation::Kind::batch_norm) return is_forward() ? norm() : norm_gradient();
    return pointwise();
  }

  Descriptor convolution() {
    using enum Operation::Pass;
    const kernels::Window& w = operation_.window;
    const Nhwc filters{w.out_channels, w.kernel_height, w.kernel_width,
                       operation_.kind == Operation::Kind::depthwise ? 1 : w.channels};
    const Descriptor x = like_input(operation_.pass == input_gradient ? &Arguments::x_grad : &Arguments::x),
                     weight = tensor(operation_.pass == weight_gradient ? &Arguments::weight_grad : &Arguments::weight,
                                     filters),
                     y = tensor(&Arguments::y, {w.batch, w.out_height, w.out_width, w.out_channels});
    // The two lists of passes have one order.
    return dnn::describe_convolution(static_cast<kernels::cuda::ConvolutionPass>(operation_.pass), w, x, weight, y);
  }

  // SiLU, or the gate.
  Descriptor pointwise() {
    const bool gates = operation_.kind == Operation::Kind::gate;
    const cudnnPointwiseMode_t swish = is_forward() ? CUDNN_POINTWISE_SWISH_FWD : CUDNN_POINTWISE_SWISH_BWD;
    Descriptor function(CUDNN_BACKEND_POINTWISE_DESCRIPTOR), node(CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR);
    function.set(CUDNN_ATTR_POINTWISE_MODE, CUDNN_TYPE_POINTWISE_MODE, gates ? CUDNN_POINTWISE_MUL : swish)
        .set(CUDNN_ATTR_POINTWISE_MATH_PREC, CUDNN_TYPE_DATA_TYPE, CUDNN_DATA_FLOAT);
    if (!gates) function.set(CUDNN_ATTR_POINTWISE_SWISH_BETA, CUDNN_TYPE_DOUBLE, 1.0);
    node.set(CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR, function.finalize())
        .set(CUDNN_ATTR_OPERATION_POINTWISE_XDESC, like_input(&Arguments::x))
        .set(is_forward() ? CUDNN_ATTR_OPERATION_POINTWISE_YDESC : CUDNN_ATTR_OPERATION_POINTWISE_DYDESC,
             like_input(&Arguments::y));
    if (gates) node.set(CUDNN_ATTR_OPERATION_POINTWISE_BDESC, per_sample(&Arguments::weight));
    if (!is_forward()) node.set(CUDNN_ATTR_OPERATION_POINTWISE_DXDESC, like_input(&Arguments::x_grad));
    return node;
  }

  // It keeps no running statistics.
  Descriptor norm() {
    using kernels::Norm;
    const auto epsilon = [](const Arguments& a) { return &a.norm.epsilon; };
    return Descriptor(CUDNN_BACKEND_OPERATION_NORM_FORWARD_DESCRIPTOR)
        .set(CUDNN_ATTR_OPERATION_NORM_FWD_MODE, CUDNN_TYPE_NORM_MODE, CUDNN_BATCH_NORM)
        .set(CUDNN_ATTR_OPERATION_NORM_FWD_PHASE, CUDNN_TYPE_NORM_FWD_PHASE, CUDNN_NORM_FWD_TRAINING)
        .set(CUDNN_ATTR_OPERATION_NORM_FWD_XDESC, like_input(&Arguments::x))
        .set(CUDNN_ATTR_OPERATION_NORM_FWD_YDESC, like_input(&Arguments::y))
        .set(CUDNN_ATTR_OPERATION_NORM_FWD_SCALE_DESC, per_channel(&Norm::gamma))
        .set(CUDNN_ATTR_OPERATION_NORM_FWD_BIAS_DESC, per_channel(&Norm::beta))
        .set(CUDNN_ATTR_OPERATION_NORM_FWD_MEAN_DESC, per_channel(&Norm::mean))
        .set(CUDNN_ATTR_OPERATION_NORM_FWD_INV_VARIANCE_DESC, per_channel(&Norm::inverse_deviation))
        .set(CUDNN_ATTR_OPERATION_NORM_FWD_EPSILON_DESC, tensor(epsilon, {1, 1, 1, 1}, DType::f32, true));
  }

  Descriptor norm_gradient() {
    using kernels::Norm;
    return Descriptor(CUDNN_BACKEND_OPERATION_NORM_BACKWARD_DESCRIPTOR)
        .set(CUDNN_ATTR_OPERATION_NORM_BWD_MODE, CUDNN_TYPE_NORM_MODE, CUDNN_BATCH_NORM)
        .set(CUDNN_ATTR_OPERATION_NORM_BWD_XDESC, like_input(&Arguments::x))
        .set(CUDNN_ATTR_OPERATION_NORM_BWD_DYDESC, like_input(&Arguments::y))
        .set(CUDNN_ATTR_OPERATION_NORM_BWD_DXDESC, like_input(&Arguments::x_grad))
        .set(CUDNN_ATTR_OPERATION_NORM_BWD_SCALE_DESC, per_channel(&Norm::gamma))
        .set(CUDNN_ATTR_OPERATION_NORM_BWD_MEAN_DESC, per_channel(&Norm::mean))
        .set(CUDNN_ATTR_OPERATION_NORM_BWD_INV_VARIANCE_DESC, per_channel(&Norm::inverse_deviation))
        .set(CUDNN_ATTR_OPERATION_NORM_BWD_DSCALE_DESC, per_channel(&Norm::gamma_grad))
        .set(CUDNN_ATTR_OPERATION_NORM_BWD_DBIAS_DESC, per_channel(&Norm::beta_grad));
  }

  Operation operation_;
  std::vector<Address> tensors_;  // a tensor's id is its place here, from 1
  Descriptor graph_;
};

// "cuDNN engine 4 k2=1": its number, and the values of its knobs, as cuDNN's own logs and tools name a configuration.
std::string configuration_name(const dnn::Configuration& configuration) {
  std::string name = fmt::format("cuDNN engine {}", configuration.engine().get(CUDNN_ATTR_ENGINE_GLOBAL_INDEX));
  for (const Descriptor& knob : configuration.descriptor().get_parts(
           CUDNN_ATTR_ENGINECFG_KNOB_CHOICES, CUDNN_BACKEND_KNOB_CHOICE_DESCRIPTOR, CUDNN_KNOB_TYPE_COUNTS)) {
    const auto type = knob.get<cudnnBackendKnobType_t>(CUDNN_ATTR_KNOB_CHOICE_KNOB_TYPE, CUDNN_TYPE_KNOB_TYPE);
    name += fmt::format(" k{}={}", static_cast<int>(type), knob.get(CUDNN_ATTR_KNOB_CHOICE_KNOB_VALUE));
  }
  return name;
}

// Tensor cores would round fp32 to TF32, which effnet's plain kernels do not.
bool rounds_fp32(const dnn::Configuration& configuration) {
  const auto notes = configuration.numerical_notes();
  return notes.contains(CUDNN_NUMERICAL_NOTE_TENSOR_CORE) || notes.contains(CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS);
}

}  // namespace

std::vector<Engine> graph_engines(cudnnHandle_t handle, const Operation& operation) {
  const auto graph = std::make_shared<const OperationGraph>(handle, operation);
  const bool multiplies_fp32 = operation.is_convolution() && operation.type == DType::f32;
  std::vector<Engine> engines;
  std::set<std::string> seen;
  const auto add = [&](const dnn::Configuration& configuration) {
    const std::string name = configuration_name(configuration);
    if (!seen.insert(name).second || (multiplies_fp32 && rounds_fp32(configuration))) return;
    const dnn::Plan plan(handle, configuration);
    engines.push_back({name, plan.workspace_bytes(), [graph, plan](const Arguments& a, void* workspace) {
                         plan.execute(graph->addresses(a), workspace);
                       }});
  };

  // But for the convolutions, each configuration is compiled when it is planned, which takes about half a second.
  const int most = operation.is_convolution() ? 20 : 3;
  Refusals refusals;
  for (const cudnnBackendHeurMode_t mode : {CUDNN_HEUR_MODE_A, CUDNN_HEUR_MODE_B, CUDNN_HEUR_MODE_FALLBACK}) {
    refusals.attempt([&] {
      for (const dnn::Configuration& configuration : dnn::configurations(graph->graph(), mode, most)) {
        refusals.attempt([&] { add(configuration); });
      }
    });
  }
  return refusals.unless_empty(std::move(engines));
}

}  // namespace effnet::bench
