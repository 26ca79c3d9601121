// How each kind of case makes its tensors and calls its kernels. cases.cpp decides which there are.
#pragma once

#include "effnet/apps/bench/operands.h"
#include "effnet/layers/fused/fusion.h"

namespace effnet::bench {

// ---- The fused passes, whose activations have `type` ----

Setup stem_setup(const kernels::Window& window, Direction direction, DType type, DType stem_type);
Setup expand_setup(const kernels::PointwiseShape& shape, bool has_skip, Direction direction, DType type);
// With `activates`, the input is a raw E. It has `input_type`.
Setup depthwise_setup(const kernels::Window& window, bool activates, Direction direction, DType type, DType input_type);
// The convolution alone. The CPU, which checks it, has that among its plain kernels.
Setup bare_depthwise_setup(const kernels::Window& window, Direction direction, DType type);
Setup squeeze_setup(const kernels::BlockShape& block, DType type);
Setup project_setup(const kernels::BlockShape& block, Direction direction, DType type);
Setup output_setup(const kernels::BlockShape& block, Direction direction, DType type);
Setup head_pool_setup(kernels::Extent extent, Direction direction, DType type);

// ---- Whole layers, as a network calls them ----

struct LayerCall {
  std::function<std::shared_ptr<Module>()> make;
  Shape input;
  DType input_type = DType::f32;
  bool fuses = true;
  bool trains = false;                                                       // forward and backward, or inference
  std::function<Tensor(Module&, const Tensor&)> forward = &Module::forward;  // or another of its functions
};
Setup layer_setup(const LayerCall& call);

// ---- The ends of a step ----

Setup loss_setup(kernels::LossKind kind, int rows, int classes);
Setup update_setup(kernels::UpdateKind kind, int64_t parameters);

}  // namespace effnet::bench
