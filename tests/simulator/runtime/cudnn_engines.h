// What the stand-in for cuDNN offers for a convolution, and how it computes one.
#pragma once

#include <cudnn.h>

#include <array>
#include <vector>

#include "effnet/kernels/view.h"

namespace effnet::simulator::cudnn {

using Name = cudnnBackendAttributeName_t;
using Kind = cudnnBackendDescriptorType_t;

// A pass takes two of x, the weight and y, and gives the other.
struct Pass {
  Kind kind;
  std::array<Name, 3> tensors;  // x, the weight and y
  int result;
  Name settings, alpha, beta;
  const char* call;
};

struct TensorFacts {
  int64_t id, alignment, count;
  DType type;

  size_t bytes() const { return count * effnet::size_of(type); }
};

struct Convolution {
  const Pass* pass;
  kernels::Window window;
  std::array<TensorFacts, 3> tensors;
};

struct Engine {
  std::vector<cudnnBackendNumericalNote_t> notes;
  bool is_fit = false, is_compiled = false, is_supported = true;
  size_t workspace_bytes = 0;
};

// What real cards offer varies, so these differ on purpose: only sm_90 gives an fp32 weight gradient from 16 bits, no
// engine takes uneven padding at sm_75, and the one for true fp32 is among the fallbacks.
std::vector<Engine> engines_for(const Convolution& convolution, cudnnBackendHeurMode_t mode);

// In fp32 on the CPU back end, with one rounding of the result.
void compute(const Convolution& convolution, const std::array<void*, 3>& addresses);

}  // namespace effnet::simulator::cudnn
