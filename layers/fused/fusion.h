// What the layers with fused kernels share. Each such layer can run in three ways that give the same result:
//
//   unfused  plain ops, one autograd node each: the definition, and the fallback for anything the kernels refuse
//   fused    one node that stores only raw convolution outputs (kernels/fused.h)
//   folded   for inference, with batch norm folded into the weights (kernels/folded.h)
//
// Such a layer keeps hold of the kernels over several calls, so it first takes the device's turn.
#pragma once

#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "effnet/kernels/backend.h"
#include "effnet/layers/modules/module.h"

namespace effnet {

// Whether the device would train in fp16, as a T4 does. That type loses small gradients unless the loss is scaled up.
bool needs_loss_scale(Device device);

// While one lives, whatever this thread records will get the gradient of a scaled loss. See Optimizer::scaled().
class ScaledGradients {
 public:
  ScaledGradients();
  ~ScaledGradients();
  ScaledGradients(const ScaledGradients&) = delete;
  ScaledGradients& operator=(const ScaledGradients&) = delete;
};

// Null if the device has none, or if its mode forbids fusing or, on a card, the rounding that these kernels do. Also
// null while ops are recorded without the loss scale that it needs, so a plain loss.backward() is right on any card.
kernels::FusedKernels* fused_kernels(Device device);
// Null for the same devices and modes, and unless `layer` is a fixed function here: no gradient is wanted, and nothing
// in it uses batch statistics or drops values.
kernels::FoldedKernels* folded_kernels(Module& layer, const Tensor& x);

enum class Direction { forward, backward };

// The parameter as a fused pass wants it. Going backward it comes with its gradient, unless it is frozen.
kernels::Weight fused_weight(const Tensor& parameter, Direction direction);

// x, and then the parameters of `layers`: the inputs of a fused node.
std::vector<Tensor> node_inputs(const Tensor& x, const std::vector<const Module*>& layers);

// A layer's folded weights, packed again after any write to its tensors. Of several threads, the first packs them.
template <class Packed>
class FoldedCopy {
 public:
  template <class Pack>
  Packed& get(const Module& layer, const Pack& pack) {
    const std::lock_guard lock(*packing_);
    if (sources_.empty()) {
      for (const Parameter& parameter : layer.tensors()) sources_.push_back(parameter.tensor);
    }
    std::vector<uint64_t> versions;
    for (const Tensor& source : sources_) versions.push_back(source.version());
    if (versions != versions_ || device_ != sources_[0].device()) {
      versions_.clear();
      packed_.reset();  // first, so that the new copy can have its memory
      const Device device = sources_[0].device();
      packed_.reset(pack().release(), [device](const Packed* old) {
        const Turn turn = device.take_turn();  // its memory goes back to the back end
        delete old;
      });
      versions_ = std::move(versions);
      device_ = device;
    }
    return *packed_;
  }

 private:
  std::vector<Tensor> sources_;
  std::vector<uint64_t> versions_;
  std::optional<Device> device_;
  std::shared_ptr<Packed> packed_;
  std::unique_ptr<std::mutex> packing_ = std::make_unique<std::mutex>();  // a module must be movable
};

}  // namespace effnet
