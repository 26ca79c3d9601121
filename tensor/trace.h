// Observing a network as it runs. Ops and modules announce themselves, and a Watch on the same thread listens:
//
//   const Watch modules([&](Module& module, const Tensor& input, const Tensor& output) { ... });
//   const Watch ops([&](const TracedOp& op) { ... });
//
// This is how a network is exported and explained without being described a second time. A fused layer is a single op
// and calls none of its parts, and a folded one is no op at all, so turn Fusion off to see inside them.
#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "effnet/tensor/autograd.h"

namespace effnet {

class Module;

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

// Listens until the end of the scope, in place of any outer Watch of the same kind. What the listener itself runs is
// not announced.
class Watch {
 public:
  using OnModule = std::function<void(Module& module, const Tensor& input, const Tensor& output)>;
  using OnOp = std::function<void(const TracedOp& op)>;

  // Each call of a module, as it returns: so the modules inside another come first.
  explicit Watch(OnModule on_module);
  // Each op, with or without gradients.
  explicit Watch(OnOp on_op);
  // Hides the scope from all outer watches.
  explicit Watch(std::nullptr_t);
  ~Watch();
  Watch(const Watch&) = delete;
  Watch& operator=(const Watch&) = delete;

  // For Module::operator() and record().
  static void announce(Module& module, const Tensor& input, const Tensor& output);
  static void announce(const TracedOp& op);

 private:
  template <class Listener, class... Event>
  static void tell(Listener Watch::*listener, Event&... event);

  OnModule on_module_;
  OnOp on_op_;
  const Watch* outer_;
};

// A Watch of ops is also called a trace.
using Trace = Watch;

// Says where in the network this thread is, until the end of the scope. Each call of a module is a section, and so is
// each op's backward pass; one with an empty name does nothing. A listener or a profiler asks layer(). In a build with
// CUDA a section is also an NVTX range, which Nsight shows, and which costs next to nothing without it.
class Section {
 public:
  enum class Pass { forward, backward };

  explicit Section(const std::string& name, Pass pass = Pass::forward);
  ~Section();
  Section(const Section&) = delete;
  Section& operator=(const Section&) = delete;

  // The outermost section that is open on this thread.
  struct Layer {
    std::string name;  // "blocks.1.0"; empty outside all
    Pass pass = Pass::forward;
  };
  static const Layer& layer();

 private:
  bool is_open_, is_outermost_;
};

}  // namespace effnet
