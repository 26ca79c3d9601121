#include "effnet/apps/study/train/snapshot.h"

#include "effnet/kernels/platform/error.h"

namespace effnet {

// The copies keep their places, since a new one could lie in the memory of a graph, which would be captured again.
void Snapshot::reserve() {
  for (size_t i = copies_.size(); i < originals_.size(); ++i) {
    copies_.push_back(Tensor::empty(originals_[i].tensor.shape(), originals_[i].tensor.device()));
  }
}

void Snapshot::take() {
  reserve();
  for (size_t i = 0; i < copies_.size(); ++i) copies_[i].copy_from(originals_[i].tensor);
  is_taken_ = true;
}

void Snapshot::restore() {
  if (!is_taken_) throw Error("no weights have been kept, so none can be put back");
  for (size_t i = 0; i < copies_.size(); ++i) originals_[i].tensor.copy_from(copies_[i]);
}

NamedTensors Snapshot::state() const {
  NamedTensors state;
  for (size_t i = 0; is_taken_ && i < copies_.size(); ++i) {
    state[originals_[i].name] = originals_[i].to_file_layout(copies_[i]).to(Device::cpu());
  }
  return state;
}

}  // namespace effnet
