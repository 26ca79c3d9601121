// A graph in ONNX's file format. This is the only file that knows ONNX's and protobuf's headers.
#include <onnx/onnx_pb.h>

#include <bit>
#include <climits>

#include "effnet/kernels/platform/error.h"
#include "effnet/models/onnx/graph.h"

namespace effnet::onnx_graph {
namespace {

void describe(onnx::ValueInfoProto& info, const char* name, const Integers& of_one_sample) {
  info.set_name(name);
  onnx::TypeProto::Tensor& type = *info.mutable_type()->mutable_tensor_type();
  type.set_elem_type(onnx::TensorProto::FLOAT);
  type.mutable_shape()->add_dim()->set_dim_param("batch");
  for (const int64_t size : of_one_sample) type.mutable_shape()->add_dim()->set_dim_value(size);
}

void write(onnx::AttributeProto& proto, const Attribute& attribute) {
  proto.set_name(attribute.name);
  if (const auto* integer = std::get_if<int64_t>(&attribute.value)) {
    proto.set_type(onnx::AttributeProto::INT);
    proto.set_i(*integer);
  } else if (const auto* number = std::get_if<float>(&attribute.value)) {
    proto.set_type(onnx::AttributeProto::FLOAT);
    proto.set_f(*number);
  } else {
    proto.set_type(onnx::AttributeProto::INTS);
    for (const int64_t item : std::get<Integers>(attribute.value)) proto.add_ints(item);
  }
}

void write(onnx::NodeProto& proto, const Node& node) {
  proto.set_name(node.output);
  proto.set_op_type(node.type);
  for (const std::string& input : node.inputs) proto.add_input(input);
  proto.add_output(node.output);
  for (const Attribute& attribute : node.attributes) write(*proto.add_attribute(), attribute);
}

void write(onnx::TensorProto& proto, const Constant& constant) {
  static_assert(std::endian::native == std::endian::little, "as raw_data is");
  proto.set_name(constant.name);
  if (const auto* integers = std::get_if<Integers>(&constant.value)) {
    proto.set_data_type(onnx::TensorProto::INT64);
    proto.add_dims(std::ssize(*integers));
    for (const int64_t item : *integers) proto.add_int64_data(item);
    return;
  }
  const auto& floats = std::get<Floats>(constant.value);
  proto.set_data_type(onnx::TensorProto::FLOAT);
  for (const int64_t size : floats.shape) proto.add_dims(size);
  proto.set_raw_data(floats.values.data(), floats.values.size() * sizeof(float));
}

std::string serialize(const Graph& graph, const std::map<std::string, std::string>& metadata) {
  onnx::ModelProto model;
  model.set_ir_version(onnx::IR_VERSION_2020_5_8);
  model.add_opset_import()->set_version(kOpset);
  model.set_producer_name("effnet");
  model.set_producer_version(EFFNET_VERSION);
  for (const auto& [key, value] : metadata) {
    onnx::StringStringEntryProto& entry = *model.add_metadata_props();
    entry.set_key(key);
    entry.set_value(value);
  }
  onnx::GraphProto& proto = *model.mutable_graph();
  proto.set_name("classifier");
  describe(*proto.add_input(), kInputName, graph.input);
  describe(*proto.add_output(), kOutputName, graph.output);
  for (const Node& node : graph.nodes) write(*proto.add_node(), node);
  for (const Constant& constant : graph.constants) write(*proto.add_initializer(), constant);
  if (model.ByteSizeLong() > INT_MAX) throw Error("the model is larger than the 2 GiB that one ONNX file can hold");
  return model.SerializeAsString();
}

}  // namespace

extern "C" const ProtobufCalls effnet_plugin{serialize};

}  // namespace effnet::onnx_graph
