// Optimizers. kernels/formulas/optimizer.h has their rules, and custom_optimizer.h takes a rule of your own.
//
//   AdamW optimizer(model.parameters(), {.learning_rate = 1e-3});
//   optimizer.zero_grad();
//   loss.backward();
//   optimizer.step();
//
// An optimizer moves its parameters and their gradients into two flat buffers, so that one kernel updates them all.
// It takes those that require a gradient when it is made; make a new one after unfreezing, or after Module::to().
// Weight decay applies to matrices and filters only, not to biases and norms.
#pragma once

#include <functional>
#include <vector>

#include "effnet/kernels/formulas/optimizer.h"
#include "effnet/layers/modules/module.h"

namespace effnet {

// Adds the two options that every optimizer has. Throws a UsageError if one is out of range.
kernels::UpdateRule with_common_options(kernels::UpdateRule rule, double weight_decay, double max_gradient_norm);

class Optimizer {
 public:
  Optimizer(Optimizer&&) = default;
  virtual ~Optimizer() = default;

  void zero_grad() { gradients_.zero(); }
  // A step whose gradient is not finite changes nothing, and is counted in status().refused_steps.
  virtual void step();

  // Lets a T4 train in fp16, where a plain loss.backward() runs in fp32:
  //
  //   optimizer.scaled([&] { return cross_entropy(model(images), labels); }).backward();
  //
  // On such a card it returns the loss times status().loss_scale, which the next step() takes out again. So use it for
  // all of a step's losses or for none. A step that overflows is skipped, and lowers the scale. Elsewhere it only
  // calls the function.
  Tensor scaled(const std::function<Tensor()>& loss);
  bool scales_loss() const;
  // A scale of 0 gives up fp16 for good, and then takes the steps refused so far for overflows. Waits for the device.
  void set_loss_scale(float scale);

  float learning_rate() const { return learning_rate_; }
  // Call it outside a captured step; the next replay uses the new rate.
  void set_learning_rate(float rate);
  // From now on these parameters learn at so many times the rate. Call it before a step is captured.
  void scale_rate(const std::vector<Tensor>& parameters, double factor);
  // Waits for the device.
  kernels::UpdateState status() const;

  // The flat buffers.
  Tensor weights() const { return weights_; }
  Tensor gradients() const { return gradients_; }

  // Copies on the CPU of the running averages and the step count, for a checkpoint.
  NamedTensors state() const;
  void load_state(const NamedTensors& saved);

 protected:
  Optimizer(const std::vector<Tensor>& parameters, const kernels::UpdateRule& rule, double learning_rate);

  int64_t decayed() const { return decayed_; }                  // so many of the first weights decay
  const Tensor& rate_factors() const { return rate_factors_; }  // [runs of weights][1]; not there if all are 1

  // A float of kernels::UpdateState, without leaving the device.
  Tensor status_field(size_t offset) const;

  // All that a checkpoint holds: "status", "first", any "second", and what a subclass adds.
  NamedTensors kept_;

 private:
  kernels::UpdateRule rule_;
  float learning_rate_ = 0;
  bool has_loss_scale_ = true;
  int64_t decayed_ = 0;
  Tensor weights_, gradients_, status_, rate_factors_;
  std::vector<std::pair<Tensor, int64_t>> places_;  // each parameter, and where it starts
};

// In all the options, max_gradient_norm scales the whole gradient down to that 2-norm if it is longer. 0 turns it off.

class Sgd : public Optimizer {
 public:
  struct Options {
    double learning_rate = 0.01, momentum = 0;
    bool nesterov = false;
    double weight_decay = 0, max_gradient_norm = 0;
  };
  Sgd(const std::vector<Tensor>& parameters, const Options& options);
};

struct AdamOptions {
  double learning_rate = 1e-3, beta1 = 0.9, beta2 = 0.999, epsilon = 1e-8;
  double weight_decay = 0, max_gradient_norm = 0;
};

class Adam : public Optimizer {
 public:
  Adam(const std::vector<Tensor>& parameters, const AdamOptions& options);
};

// Adam with weight decay kept out of the running averages.
class AdamW : public Optimizer {
 public:
  AdamW(const std::vector<Tensor>& parameters, const AdamOptions& options);
};

class RmsProp : public Optimizer {
 public:
  enum class Variant { pytorch, tensorflow };
  struct Options {
    double learning_rate = 1e-3, alpha = 0.99, epsilon = 1e-8, momentum = 0;
    double weight_decay = 0, max_gradient_norm = 0;
    Variant variant = Variant::pytorch;
  };
  RmsProp(const std::vector<Tensor>& parameters, const Options& options);
};

}  // namespace effnet
