// cuDNN has two interfaces. The graph API (cudnn_graph.cpp) has the engines that PyTorch chooses from. The older one
// (cudnn.cpp) has a function for each operation, and some that the graph API lacks.
#pragma once

#include "effnet/apps/bench/cuda/loaded.h"
#include "effnet/apps/bench/rivals.h"
#include "effnet/kernels/cuda/cudnn_graph.h"

namespace effnet::bench {

using kernels::cuda::dnn::check_cudnn;
using kernels::cuda::dnn::cudnn_type;

// Of any operation but the mean and the softmax.
std::vector<Engine> graph_engines(cudnnHandle_t handle, const Operation& operation);

}  // namespace effnet::bench
