// Define-by-run automatic differentiation. Every op computes its result at once and then calls record() with a function
// that turns the gradient of that result into the gradients of its inputs. Tensor::backward() calls those functions,
// the latest first. That is all there is, and an op of your own is no different from the library's:
//
//   Tensor cube(const Tensor& x) {
//     const Tensor value = x.detach();
//     return record("cube", value * value * value, {x},
//                   [value](const Tensor& grad) { return Gradients{grad * 3 * value * value}; });
//   }
#pragma once

#include <functional>
#include <vector>

#include "effnet/tensor/tensor.h"

namespace effnet {

// One for each input, in order, with that input's shape and type. Leave one out (Tensor{}, or a shorter list) if the
// input does not require a gradient, or if you have added to its grad_buffer() yourself.
using Gradients = std::vector<Tensor>;

// Runs once, with recording off, and is then destroyed with what it has captured. It must not write to `grad`. It may
// capture output.detach(), but not the tensor that record() returns.
using Backward = std::function<Gradients(const Tensor& grad)>;

// Returns `output`, connected to `inputs` if needs_grad(inputs). An input may be a tensor that is not there.
Tensor record(const char* op, const Tensor& output, const std::vector<Tensor>& inputs, Backward backward);

// Whether ops are being recorded on this thread.
bool grad_enabled();
// Whether they are, and one of these tensors requires a gradient.
bool needs_grad(const std::vector<Tensor>& inputs);

// Turns recording off until the end of the scope, which saves the memory that a backward pass would need.
class NoGrad {
 public:
  NoGrad();
  ~NoGrad();
  NoGrad(const NoGrad&) = delete;
  NoGrad& operator=(const NoGrad&) = delete;

 private:
  bool before_;
};

}  // namespace effnet
