// Depthwise convolution in fp32 for 3 x 3 and 5 x 5 filters at strides of 1 and 2. See strips.cu.
#pragma once

#include "effnet/kernels/cuda/gpu.h"
#include "effnet/kernels/plain.h"

namespace effnet::kernels::cuda::plain {

bool suits_strips(const Window& window);
void depthwise_in_strips(Gpu& gpu, const Convolve& args);
void depthwise_backward_in_strips(Gpu& gpu, const ConvolveBackward& args);

}  // namespace effnet::kernels::cuda::plain
