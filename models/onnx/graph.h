// An ONNX graph as plain data, and the two halves of exporting: from a forward pass to a graph, and from that to bytes.
#pragma once

#include <string>
#include <variant>
#include <vector>

#include "effnet/layers/modules/module.h"
#include "effnet/tensor/io/safetensors.h"

namespace effnet::onnx_graph {

// Of 2020, so that older runtimes read it too.
constexpr int kOpset = 13;
constexpr const char *kInputName = "images", *kOutputName = "probabilities";

using Integers = std::vector<int64_t>;

struct Attribute {
  std::string name;
  std::variant<int64_t, float, Integers> value;
};

struct Node {
  std::string type;
  std::vector<std::string> inputs;
  std::vector<Attribute> attributes;
  std::string output;
};

struct Constant {
  std::string name;
  std::variant<Tensor, Integers> value;
};

struct Graph {
  Shape input, output;  // without the first axis, the batch
  std::vector<Node> nodes;
  std::vector<Constant> constants;
};

// Runs `forward` on one NHWC image of this side, and gives what it did as a graph for a batch of NCHW images.
// `forward` uses no tensors but those of `network`. Throws an Error that names any op that has no translation.
Graph trace(const std::function<Tensor(const Tensor&)>& forward, const Module& network, int size);

std::string serialize(const Graph& graph, const Metadata& metadata);

}  // namespace effnet::onnx_graph
