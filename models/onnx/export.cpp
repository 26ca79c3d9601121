#include "effnet/models/onnx/export.h"

#include <algorithm>

#include "effnet/kernels/platform/error.h"
#include "effnet/kernels/platform/plugin.h"
#include "effnet/models/onnx/translate.h"

namespace effnet {
namespace {

// The network runs once, on a batch of the images and then their mirror images. The two halves' answers are averaged.
void average_mirrored(onnx_graph::Graph& graph) {
  using onnx_graph::Integers, onnx_graph::kInputName, onnx_graph::kOutputName;
  for (onnx_graph::Node& node : graph.nodes)
    std::ranges::replace(node.inputs, std::string(kInputName), std::string("both_sides"));
  graph.nodes.back().output = "of_both_sides";
  graph.constants.insert(graph.constants.end(), {{"minus_one", Integers{-1}},
                                                 {"before_the_first", Integers{-graph.input.back() - 1}},
                                                 {"two_halves", Integers{2, -1, graph.output.back()}}});
  // Slice takes the start, the end, the axis and the step.
  graph.nodes.insert(
      graph.nodes.begin(),
      {{"Slice", {kInputName, "minus_one", "before_the_first", "minus_one", "minus_one"}, {}, "mirrored"},
       {"Concat", {kInputName, "mirrored"}, {{"axis", int64_t{0}}}, "both_sides"}});
  graph.nodes.push_back({"Reshape", {"of_both_sides", "two_halves"}, {}, "by_side"});
  graph.nodes.push_back({"ReduceMean", {"by_side"}, {{"axes", Integers{0}}, {"keepdims", int64_t{0}}}, kOutputName});
}

}  // namespace

#ifdef EFFNET_HAS_ONNX
bool exports_onnx() { return true; }
#else
bool exports_onnx() { return false; }
#endif

void export_onnx(const Model& model, const std::filesystem::path& file) {
  if (!exports_onnx()) {
    throw Error(
        "ONNX export was left out of this build. Install libonnx-dev and libprotobuf-dev, and build with EFFNET_ONNX");
  }
  Classifier& network = *model.network;
  Metadata metadata = metadata_of(model);
  metadata.erase("format");  // of the tensors in a safetensors file
  network.eval();
  const auto forward = [&](const Tensor& images) { return network.probabilities(network(images)); };
  onnx_graph::Graph graph = onnx_graph::trace(forward, network, model.preprocessing.size);
  if (model.averages_mirrored) average_mirrored(graph);
  write_file(file, plugin<onnx_graph::ProtobufCalls>().serialize(graph, metadata));
}

}  // namespace effnet
