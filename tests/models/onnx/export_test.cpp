// The files are read back and judged by ONNX's own library. compare_runtime.py checks what they compute.
#include "effnet/models/onnx/export.h"

#include <onnx/checker.h>
#include <onnx/shape_inference/implementation.h>

#include "effnet/models/onnx/translate.h"
#include "effnet/models/weights/description.h"
#include "effnet/tests/models/small_family.h"
#include "effnet/tests/support/support.h"

namespace effnet::testing {
namespace {

Model model_of(const Architecture& architecture) {
  return new_model(
      {.architecture = architecture, .classes = {"Covid", "Normal", "\"Viral\" é"}, .weights = kNoWeights});
}

// Strict inference fails unless every op's shapes fit, from the declared input to the declared output.
onnx::ModelProto exported(const Model& model) {
  const TemporaryFolder folder;
  export_onnx(model, folder / "model.onnx");
  onnx::ModelProto proto;
  REQUIRE(proto.ParseFromString(read_file(folder / "model.onnx")));
  CHECK(error_of([&] {
          onnx::checker::check_model(proto);
          onnx::shape_inference::InferShapes(proto, onnx::OpSchemaRegistry::Instance(), {true, 1});
        }) == "");
  return proto;
}

// The last node but one is the softmax, whose shape is inferred and not declared.
void check_batch_is_free(const onnx::GraphProto& graph) {
  const onnx::TensorShapeProto& shape = graph.value_info().rbegin()->type().tensor_type().shape();
  REQUIRE(shape.dim_size() == 2);
  CHECK(shape.dim(0).dim_param() == "batch");
  CHECK(shape.dim(1).dim_value() == 3);
}

}  // namespace

TEST_CASE("every family and head passes ONNX's checker and holds all its values") {
  using Pooling = HeadConfig::Pooling;
  const std::vector<Architecture> architectures{
      {.backbone = "efficientnet_b0", .width = 0.25, .stochastic_depth = 0.2F, .size = 32, .head = {.dropout = 0.2F}},
      {.backbone = small_family(), .size = 32},
      {.backbone = "resnet18", .size = 32, .head = {.pooling = Pooling::max, .batch_norm = true}},
      {.backbone = "inception_v3", .size = 75, .output = Architecture::Output::sigmoid},
      {.backbone = "small_cnn", .size = 56, .head = {.pooling = Pooling::window, .hidden = {8, 4}}}};
  for (const Architecture& architecture : architectures) {
    CAPTURE(architecture.backbone);
    const Model model = model_of(architecture);
    const onnx::ModelProto proto = exported(model);
    check_batch_is_free(proto.graph());
    std::map<std::string, size_t> bytes;
    for (const onnx::TensorProto& tensor : proto.graph().initializer()) bytes[tensor.name()] = tensor.raw_data().size();
    int missing = 0;
    for (const Parameter& tensor : model.network->tensors()) missing += bytes[tensor.name] != tensor.tensor.bytes();
    CHECK(missing == 0);
  }
}

TEST_CASE("the file has TensorFlow's uneven padding, PyTorch's layout of weights and the model's metadata") {
  Model model = model_of({.backbone = "tf_efficientnet_b0", .width = 0.25, .size = 32});
  model.threshold = {"Covid", 0.1F, 12};
  const onnx::ModelProto proto = exported(model);
  const onnx::AttributeProto& pads = proto.graph().node(0).attribute(2);
  CHECK(pads.name() == "pads");
  CHECK(std::vector<int64_t>(pads.ints().begin(), pads.ints().end()) == std::vector<int64_t>{0, 0, 1, 1});

  const NamedTensors state = model.network->state();
  int compared = 0;
  for (const onnx::TensorProto& tensor : proto.graph().initializer()) {
    if (tensor.name() != "conv_stem.weight" && tensor.name() != "blocks.1.0.conv_dw.weight") continue;
    const Tensor& expected = state.at(tensor.name());
    CHECK(Shape(tensor.dims().begin(), tensor.dims().end()) == expected.shape());
    CHECK((tensor.raw_data() == std::string(reinterpret_cast<const char*>(expected.data()), expected.bytes())));
    ++compared;
  }
  CHECK(compared == 2);

  Metadata metadata;
  for (const auto& entry : proto.metadata_props()) metadata[entry.key()] = entry.value();
  const ModelDescription description = from_metadata(metadata).value();
  CHECK(description.classes == model.classes);
  CHECK(description.preprocessing == model.preprocessing);
  CHECK(threshold_in(metadata, model.classes) == model.threshold);
}

TEST_CASE("a model of findings that averages mirror images passes the checker, with its settings") {
  Model model = model_of({.backbone = "small_cnn", .size = 16, .output = Architecture::Output::independent});
  model.threshold = Threshold::for_findings(model.classes);
  model.threshold.findings[1].value = 0.25F;
  model.temperature = 0.5F;
  model.averages_mirrored = true;
  const onnx::ModelProto proto = exported(model);
  CHECK(proto.graph().node(0).op_type() == "Slice");
  CHECK(proto.graph().node().rbegin()->op_type() == "ReduceMean");
  Metadata metadata;
  for (const auto& entry : proto.metadata_props()) metadata[entry.key()] = entry.value();
  CHECK(threshold_in(metadata, model.classes) == model.threshold);
  CHECK(prediction_settings_in(metadata) == PredictionSettings{0.5F, true});
}

TEST_CASE("what a trace cannot follow is refused") {
  const Model model = model_of({.backbone = "small_cnn", .size = 8});
  const auto trace = [&](Tensor (*forward)(const Tensor&)) { onnx_graph::trace(forward, *model.network, 8); };
  CHECK_ERROR("slice of [1, 8, 8, 3] has no translation", trace([](const Tensor& x) { return slice(x, 1, 0, 1); }));
  CHECK_ERROR("neither the network's nor the result of an op", trace([](const Tensor& x) { return relu(x.clone()); }));
}

}  // namespace effnet::testing
