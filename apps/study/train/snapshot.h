// A copy of a network's tensors, such as those of its best epoch. It stays on their device, so a GPU takes one without
// waiting for the host.
#pragma once

#include <vector>

#include "effnet/layers/modules/module.h"

namespace effnet {

class Snapshot {
 public:
  explicit Snapshot(const Module& network) : originals_(network.tensors()) {}

  // Takes the memory for the copy now, and not at the first take().
  void reserve();
  void take();
  // Puts back what was taken last.
  void restore();
  // As Module::state() gave it then. Empty before the first take().
  NamedTensors state() const;

 private:
  std::vector<Parameter> originals_;
  std::vector<Tensor> copies_;
  bool is_taken_ = false;
};

}  // namespace effnet
