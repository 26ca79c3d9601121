// An ONNX graph as plain data. translate.h makes one, and a plugin (kernels/platform/plugin.h) turns it into bytes.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <variant>
#include <vector>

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

struct Floats {
  Integers shape;
  std::vector<float> values;
};

struct Constant {
  std::string name;
  std::variant<Floats, Integers> value;
};

struct Graph {
  Integers input, output;  // without the first axis, the batch
  std::vector<Node> nodes;
  std::vector<Constant> constants;
};

struct ProtobufCalls {
  static constexpr const char* kName = "onnx";

  std::string (*serialize)(const Graph& graph, const std::map<std::string, std::string>& metadata);
};

}  // namespace effnet::onnx_graph
