// Times one layer on its own, on random input.
#pragma once

#include <functional>

#include "effnet/apps/study/explain/traffic.h"
#include "effnet/tensor/tensor.h"

namespace effnet::explain {

struct TimedLayer {
  std::function<Tensor(const Tensor&)> run;
  Shape input;  // with the batch
  DType input_type = DType::f32;
  bool input_needs_grad = true;
};

// The median, for the whole batch. On a GPU the layer replays as a graph, as it does in a real step.
double time_layer_ms(const TimedLayer& layer, Job job, Device device);

}  // namespace effnet::explain
