// A backward pass that tells when each parameter's gradient is complete, so that other work can begin on it.
#pragma once

#include <functional>

#include "effnet/tensor/tensor.h"

namespace effnet {

using GradientListener = std::function<void(const Tensor& parameter)>;

// As output.backward(grad). Calls `listener` once for each parameter, after the last op that adds to its gradient. A
// parameter that no gradient reaches may be left out.
void backward(const Tensor& output, const Tensor& grad, const GradientListener& listener);

// Fused passes may still be adding to parameters' gradients on a side stream. A backward pass ends with this call; a
// listener that reads a gradient makes it first.
void finish_gradients(Device device);

}  // namespace effnet
