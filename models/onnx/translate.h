// From a forward pass to an ONNX graph.
#pragma once

#include "effnet/layers/modules/module.h"
#include "effnet/models/onnx/graph.h"

namespace effnet::onnx_graph {

// Runs `forward` on one NHWC image of this side, and gives what it did as a graph for a batch of NCHW images.
// `forward` uses no tensors but those of `network`. Throws an Error that names any op that has no translation.
Graph trace(const std::function<Tensor(const Tensor&)>& forward, const Module& network, int size);

}  // namespace effnet::onnx_graph
