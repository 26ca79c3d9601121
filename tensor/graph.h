// Replays a step as one CUDA graph. An EfficientNet step is some 400 short kernels, and at small batches launching them
// one by one takes longer than running them.
//
//   StepGraphs graphs(device);
//   for (...) {
//     images.copy_from(next_batch);  // inputs and results live in tensors that are older than the step
//     graphs.run({batch_size, model.mode()}, [&] { ...forward, backward, optimizer.step()... });
//   }
//
// The first call with a key runs the step as usual, the second captures it, and later ones replay it without calling
// the function. So the key must tell apart everything that changes which kernels run, and on what; and the step must
// not read or fill a tensor through the host, nor keep a tensor that it made. Both are errors during capture.
//
// A graph uses the same memory as other work, between whose tensors it has to fit. It is captured again by itself when
// that memory is taken, when a tensor it uses is gone or has moved, or when weights that it has folded have changed.
// On a device without graphs, or whose mode has none, run() just calls the function.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <vector>

#include "effnet/tensor/device.h"

namespace effnet {

class StepGraphs {
 public:
  using Key = std::vector<int64_t>;

  // Whether a condition holds in any process. A step that sums across processes needs it: NCCL asks that they all run,
  // capture and replay together, which they do if they also use the same keys.
  using Vote = std::function<bool(bool)>;

  explicit StepGraphs(Device device, Vote in_any_process = std::identity());
  ~StepGraphs();
  StepGraphs(const StepGraphs&) = delete;
  StepGraphs& operator=(const StepGraphs&) = delete;

  void run(Key key, const std::function<void()>& step);
  int64_t replays() const { return replays_; }

 private:
  class Recording;

  Device device_;
  Vote in_any_process_;
  std::map<Key, std::unique_ptr<Recording>> recordings_;
  int64_t replays_ = 0;
};

}  // namespace effnet
