// cuDNN has two interfaces. The graph API (cudnn_graph.cpp) has the engines that PyTorch chooses from. The older one
// (cudnn.cpp) has a function for each operation, and some that the graph API lacks.
#pragma once

#include <cudnn.h>

#include "effnet/apps/bench/cuda/loaded.h"
#include "effnet/apps/bench/rivals.h"

#define EFFNET_DNN(function) EFFNET_LOADED(cudnn, function)

namespace effnet::bench {

void check_cudnn(cudnnStatus_t status, const char* action);

inline cudnnDataType_t cudnn_type(DType type) {
  return type == DType::f32 ? CUDNN_DATA_FLOAT : type == DType::bf16 ? CUDNN_DATA_BFLOAT16 : CUDNN_DATA_HALF;
}

// Of any operation but the mean and the softmax.
std::vector<Engine> graph_engines(cudnnHandle_t handle, const Operation& operation);

}  // namespace effnet::bench
