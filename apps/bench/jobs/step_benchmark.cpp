#include "effnet/apps/bench/jobs/step_benchmark.h"

#include <algorithm>

#include "effnet/apps/study/card/machine.h"
#include "effnet/apps/study/infer/inference_step.h"
#include "effnet/apps/study/recipe/settings.h"
#include "effnet/apps/study/stopwatch.h"
#include "effnet/apps/study/train/training_step.h"
#include "effnet/kernels/backend.h"
#include "effnet/kernels/platform/system.h"

namespace effnet {
namespace {

using Step = std::function<void()>;
constexpr int kWarmUpSteps = 3, kFewestSamples = 5;

// Milliseconds a step, sorted.
std::vector<double> sample_times(Device device, double seconds, const Step& step) {
  const int steps_a_sample = device.is_host() ? 1 : 10;  // so that waiting for a GPU does not count
  for (int i = 0; i < kWarmUpSteps; ++i) step();
  device.synchronize();
  std::vector<double> times;
  for (const Stopwatch all; times.size() < kFewestSamples || all.seconds() < seconds;) {
    const Stopwatch sample;
    for (int i = 0; i < steps_a_sample; ++i) step();
    device.synchronize();
    times.push_back(1e3 * sample.seconds() / steps_a_sample);
  }
  std::sort(times.begin(), times.end());
  return times;
}

StepProfile sample_calls(bench::Profiler& profiler, Device device, double seconds, const Step& step) {
  for (int i = 0; i < kWarmUpSteps; ++i) step();
  profiler.take();
  StepProfile profile;
  const Stopwatch all;
  for (int steps = 0; steps < kFewestSamples || all.seconds() < seconds; ++steps) {
    const Stopwatch sample;
    step();
    device.synchronize();
    const double step_seconds = sample.seconds();
    profile.add_step(profiler.take(), step_seconds);
  }
  return profile;
}

// Makes the step on random images, and hands it to `use`.
void with_step(const StepBenchmark& benchmark, const Model& model, Device device,
               const std::function<void(const Step&)>& use) {
  model.network->to(device);
  const int batch = benchmark.recipe.images_a_step(), size = model.preprocessing.size;
  Random random(0);
  Tensor images = Tensor::empty({batch, size, size, 3}, device);
  for (int64_t i = 0; i < batch; ++i) {
    images.alias({size, size, 3}, i * size * size * 3).copy_from(Tensor::uniform({size, size, 3}, random, -2, 2));
  }
  if (!benchmark.training) {
    InferenceStep inference(*model.network, device);
    if (!device.is_host()) {
      inference.input(images.shape()).copy_from(images);
      images = inference.input(images.shape());
    }
    return use([&] { inference.queue(images); });
  }
  std::vector<int> labels(batch);
  for (int& label : labels) label = static_cast<int>(random.below(std::ssize(model.classes)));
  model.network->backbone().freeze(benchmark.recipe.freeze_backbone);
  TrainingStep step(*model.network, fixed_batch(step_settings(benchmark.recipe), *model.network, images, labels));
  Tally tally;
  use([&] { step.run(labels, {batch}, tally); });
}

}  // namespace

StepTiming time_step(const StepBenchmark& benchmark, Monitor& monitor) {
  Recipe recipe = benchmark.recipe;
  recipe.weights = kNoWeights;
  const Machine machine(recipe, monitor);
  const Device device = machine.device();
  StepTiming timing{.machine = machine.description()};
  const auto on_new_model = [&](const std::function<void(const Step&)>& use) {
    const Model model = model_for(recipe, {"a", "b", "c"}, monitor);
    timing.model = model.network->architecture().backbone;
    timing.size = model.preprocessing.size;
    try {
      with_step(benchmark, model, device, use);
    } catch (const OutOfMemory&) {
      throw OutOfMemory(
          benchmark.training
              ? batch_advice(*model.network, timing.size, recipe.images_a_step(), /*can_accumulate=*/false)
              : "the batch does not fit in the memory of " + device.name() + ". Use a smaller --batch-size or --size");
    }
  };

  on_new_model([&](const Step& step) {
    const std::vector<double> times = sample_times(device, benchmark.seconds, step);
    const bench::Timing ms = bench::timing_of(times);
    timing.samples = ms.samples;
    timing.median_ms = ms.median;
    timing.low_ms = ms.low;
    timing.high_ms = ms.high;
    timing.fastest_ms = times.front();
    timing.slowest_ms = times.back();
    const size_t peak =
        device.is_host() ? peak_resident_memory() : device.memory().peak + device.backend().scratch_bytes();
    timing.peak_mib = static_cast<double>(peak >> 20);
  });

  if (benchmark.profile) {
    bench::Profiler profiler(device);
    on_new_model([&](const Step& step) { timing.profile = sample_calls(profiler, device, benchmark.seconds, step); });
  }
  return timing;
}

}  // namespace effnet
