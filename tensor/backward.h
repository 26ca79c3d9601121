// More control than autograd.h gives. Above all, a backward pass that tells when each parameter's gradient is complete,
// so that other work can begin on it.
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

// A backward pass holds its card's turn. An op that has to wait for another thread, as one in Python does for the
// interpreter, gives the turn up for this scope.
class BackwardPause {
 public:
  BackwardPause();
  ~BackwardPause();
  BackwardPause(const BackwardPause&) = delete;
  BackwardPause& operator=(const BackwardPause&) = delete;

 private:
  Turn* turn_;
};

// NoGrad for a language without scopes. Returns what the setting was.
bool set_grad_enabled(bool enabled);

}  // namespace effnet
