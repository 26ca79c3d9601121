// An optimizer of your own: one rule, written in ops on the flat buffer of all weights. docs/library.md has an example.
//
// It gets what the built-in ones have: clipping, the refusal of gradients that are not finite, checkpoints, and a step
// that a GPU can replay as a graph. For that the rule must not read values back, as item() does.
#pragma once

#include <string>
#include <vector>

#include "effnet/optim/optimizer.h"

namespace effnet {

class CustomOptimizer : public Optimizer {
 public:
  struct Options {
    double learning_rate = 1e-3, weight_decay = 0, max_gradient_norm = 0;
  };

  void step() final;

 protected:
  // The rule keeps a value for each weight under each of the `names`. They start at 0.
  CustomOptimizer(const std::vector<Tensor>& parameters, const Options& options, const std::vector<std::string>& names);

  struct Step {
    Tensor gradient;      // clipped
    Tensor decay;         // of each weight: the weight decay, or 0 for biases and norms
    Tensor rate, number;  // the learning rate (of each weight, after scale_rate()), and the step's number from 1
  };
  // Assigns new tensors to `weights` and to what is kept. They must be finite where the gradient is 0.
  virtual void update(const Step& step, Tensor& weights, NamedTensors& kept) const = 0;

 private:
  std::vector<std::string> names_;
  Tensor decay_, zero_;
};

}  // namespace effnet
