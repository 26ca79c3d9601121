#include "effnet/models/onnx/export.h"

#include "effnet/models/onnx/graph.h"
#include "effnet/models/weights/description.h"

namespace effnet {

void export_onnx(const Model& model, const std::filesystem::path& file) {
  Classifier& network = *model.network;
  Metadata metadata = to_metadata({network.architecture(), model.classes, model.preprocessing});
  metadata.erase("format");  // of the tensors in a safetensors file
  add_threshold(metadata, model.threshold);
  network.eval();
  const auto forward = [&](const Tensor& images) { return network.probabilities(network(images)); };
  write_file(file, serialize(onnx_graph::trace(forward, network, model.preprocessing.size), metadata));
}

}  // namespace effnet
