#include "effnet/apps/study/explain/layer_timer.h"

#include <algorithm>

#include "effnet/apps/study/stopwatch.h"
#include "effnet/layers/fused/fusion.h"
#include "effnet/layers/ops/ops.h"
#include "effnet/tensor/graph.h"

namespace effnet::explain {
namespace {

// A short random run, repeated: drawing millions of numbers would take longer than the timing.
Tensor noise(const Shape& shape, DType type, Device device) {
  constexpr int64_t kRun = 1021;
  Random random(0);
  const Tensor run = Tensor::uniform({kRun}, random, -1, 1, device);
  return cast(broadcast_to(run, {kernels::ceil_div(element_count(shape), kRun), kRun}).alias(shape), type);
}

}  // namespace

double time_layer_ms(const TimedLayer& layer, Job job, Device device) {
  const Tensor x = noise(layer.input, layer.input_type, device);
  const Tensor upstream = Tensor::zeros({}, device).set_requires_grad();
  Tensor y_grad;
  const auto infer = [&] {
    const NoGrad no_grad;
    layer.run(x);
  };
  const auto train = [&] {
    const ScaledGradients as_in_training;
    // As if an earlier layer had made x: its gradient is computed, but not added to anything.
    const auto discard = [](const Tensor& /*grad*/) { return Gradients{}; };
    const Tensor y = layer.run(layer.input_needs_grad ? record("input", x, {upstream}, discard) : x);
    if (!y_grad) y_grad = noise(y.shape(), y.dtype(), device);
    y.backward(y_grad);
  };

  StepGraphs graphs(device);
  const int runs_a_sample = device.is_host() ? 1 : 10;  // so that waiting for a GPU does not count
  const auto sample = [&] {
    const Stopwatch watch;
    for (int i = 0; i < runs_a_sample; ++i) graphs.run({}, [&] { job == Job::train ? train() : infer(); });
    device.synchronize();
    return 1e3 * watch.seconds() / runs_a_sample;
  };

  constexpr size_t kSamples = 5;
  constexpr double kEnoughSeconds = 0.1;
  sample();  // takes memory, packs weights and captures the graph
  std::vector<double> times;
  for (const Stopwatch all; times.empty() || (times.size() < kSamples && all.seconds() < kEnoughSeconds);) {
    times.push_back(sample());
  }
  std::sort(times.begin(), times.end());
  return times[(times.size() - 1) / 2];
}

}  // namespace effnet::explain
