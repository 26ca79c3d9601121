// A dense layer: y = x weight^T + bias, over the last axis.
#pragma once

#include "effnet/layers/modules/module.h"

namespace effnet {

class Linear : public Module {
 public:
  struct Options {
    int in, out;
    bool bias = true;
    bool start_at_zero = false;  // right for a new classifier on a trained backbone
  };

  explicit Linear(const Options& options);
  Tensor forward(const Tensor& x) override;

  const Tensor& weight() const { return weight_; }  // [out][in]
  const Tensor& bias() const { return bias_; }

 private:
  Tensor weight_, bias_;
};

}  // namespace effnet
