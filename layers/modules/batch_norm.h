// Batch normalisation over the last axis: z = gamma (x - mean) / sqrt(variance + epsilon) + beta.
// In training the mean and variance are the batch's own, and running averages of them are kept for evaluation.
// kernels/formulas/batch_norm.h has the backward pass.
#pragma once

#include "effnet/kernels/folded.h"
#include "effnet/layers/modules/module.h"

namespace effnet {

// One use of a batch norm, from its forward to its backward pass.
class NormUse {
 public:
  NormUse() = default;  // of a norm that is left out
  // Of one without statistics: z = scale x + shift. The shift gets its gradient as a parameter does.
  NormUse(float scale, const Tensor& shift);

  kernels::Norm forward();   // for the kernel that settles the norm
  kernels::Norm settled();   // for those that read it
  kernels::Norm backward();  // for the kernel that settles its gradient

 private:
  friend class BatchNorm;

  kernels::Norm settings_;
  Tensor gamma_, beta_, mean_, variance_, momentum_, constants_;
};

// A weight and a bias, on their way to being packed.
struct WeightAndBias {
  Tensor weight, bias;

  kernels::FoldedWeight view() const;  // valid while the tensors live, and empty without them
};

class BatchNorm : public Module {
 public:
  struct Options {
    int channels;
    float epsilon = 1e-5F;
    float momentum = 0.1F;  // the weight of each new batch in the running averages
  };

  explicit BatchNorm(const Options& options);
  Tensor forward(const Tensor& input) override;

  const Options& options() const { return options_; }
  void set_momentum(float momentum) { options_.momentum = momentum; }
  // Reads the momentum from this number on the device instead, so that one graph serves all its values. {} ends that.
  void follow_momentum(const Tensor& momentum) { momentum_ = momentum; }
  // Use the stored statistics in training too. gamma and beta still learn.
  void freeze_statistics(bool frozen = true) { statistics_frozen_ = frozen; }
  bool uses_batch() const { return is_training() && !statistics_frozen_; }

  const Tensor& gamma() const { return gamma_; }
  const Tensor& beta() const { return beta_; }
  const Tensor& running_mean() const { return mean_; }
  const Tensor& running_variance() const { return variance_; }

  // For fused layers.
  NormUse begin_use() const;
  // One convolution with a bias that does what this weight followed by the stored statistics does.
  // `output_axis` is the weight's axis of output channels.
  WeightAndBias fold_into(const Tensor& weight, int output_axis) const;

 protected:
  uint64_t own_mode() const override;

 private:
  Options options_;
  bool statistics_frozen_ = false;
  Tensor gamma_, beta_, mean_, variance_, momentum_;
};

}  // namespace effnet
