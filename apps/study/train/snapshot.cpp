#include "effnet/apps/study/train/snapshot.h"

#include "effnet/kernels/platform/error.h"

namespace effnet {

// The copies keep their places, since a new one could lie in the memory of a graph, which would be captured again.
void Snapshot::take() {
  for (size_t i = 0; i < originals_.size(); ++i) {
    const Tensor& original = originals_[i].tensor;
    if (i == copies_.size()) copies_.push_back(Tensor::empty(original.shape(), original.device()));
    copies_[i].copy_from(original);
  }
}

void Snapshot::restore() {
  if (copies_.size() != originals_.size()) throw Error("no weights have been kept, so none can be put back");
  for (size_t i = 0; i < copies_.size(); ++i) originals_[i].tensor.copy_from(copies_[i]);
}

NamedTensors Snapshot::state() const {
  NamedTensors state;
  for (size_t i = 0; i < copies_.size(); ++i) {
    state[originals_[i].name] = originals_[i].to_file_layout(copies_[i]).to(Device::cpu());
  }
  return state;
}

}  // namespace effnet
