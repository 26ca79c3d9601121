// The two ends of a network for inference. As in layouts.cuh, weights and biases are halved.
#pragma once

#include "effnet/kernels/cuda/folded/layouts.cuh"
#include "effnet/kernels/cuda/gpu.h"
#include "effnet/kernels/fused.h"

namespace effnet::kernels::cuda::folded {

constexpr int kStemInputs = 3 * 3 * 3;

struct StemArguments {
  Window window;
  const float* image;
  const float *weight, *bias;  // [out_channels][kStemInputs] and [out_channels]
  f16* y;
  Activation activation;
};

void run_stem(Gpu& gpu, const StemArguments& args);

struct HeadArguments {
  PointwiseShape shape;
  const f16* x;
  const LaneWeights* weight;  // a left operand for eight in a row
  const float* bias;
  float* pooled;
  Activation activation;
};

void run_head(Gpu& gpu, const HeadArguments& args);

}  // namespace effnet::kernels::cuda::folded
