// Watching a forward pass, op by op. Every op calls record(), with or without gradients, so that is where a trace
// listens. This is how a network is exported without being described a second time.
#pragma once

#include <functional>
#include <string_view>
#include <vector>

#include "effnet/tensor/autograd.h"

namespace effnet {

// What decides an op's result besides its inputs. Each op sets the fields that it has.
struct OpSettings {
  kernels::Window window;      // of a convolution or pooling
  bool count_padding = false;  // of average pooling
  std::vector<int> axes;       // that it reduces or joins along, counted from 0
  float scale = 1, shift = 0;  // of affine()
  bool transpose_a = false, transpose_b = false;
  float epsilon = 0;      // of a batch norm
  Tensor mean, variance;  // its stored statistics
};

// autograd.h's record(), for an op with settings.
Tensor record(const char* op, const OpSettings& settings, const Tensor& output, const std::vector<Tensor>& inputs,
              Backward backward);

struct TracedOp {
  std::string_view name;
  const OpSettings& settings;
  const std::vector<Tensor>& inputs;
  const Tensor& output;
};

// Until the end of the scope, shows the observer each op of this thread, but for those that it runs itself.
// Folded layers record nothing and fused ones a single op, so turn fusion off to see inside them.
class Trace {
 public:
  using Observer = std::function<void(const TracedOp&)>;

  explicit Trace(Observer observer);
  ~Trace();
  Trace(const Trace&) = delete;
  Trace& operator=(const Trace&) = delete;

  // For record().
  static void show(const TracedOp& op);

 private:
  Observer observer_;
  Trace* before_;
};

}  // namespace effnet
