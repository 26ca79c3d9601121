#include "effnet/apps/bench/jobs/kernel_benchmark.h"

#include <fmt/core.h>

#include "effnet/apps/study/card/machine.h"
#include "effnet/apps/study/recipe/settings.h"

namespace effnet {
namespace {

bench::Workload workload_for(const KernelBenchmark& benchmark, Monitor& monitor) {
  Recipe recipe = benchmark.recipe;
  if (!benchmark.blocks.empty()) return bench::workload_of_blocks(benchmark.blocks, recipe.images_a_step());
  recipe.weights = kNoWeights;
  const SkipInitialization only_shapes;
  return bench::workload_of(model_for(recipe, {"a", "b", "c"}, monitor).network->architecture(),
                            recipe.images_a_step());
}

}  // namespace

KernelTimings time_kernels(const KernelBenchmark& benchmark, Monitor& monitor) {
  const Machine machine(benchmark.recipe, monitor);
  bench::Rivals rivals(machine.device(), benchmark.timer);
  return time_kernels(benchmark, machine.device(), rivals, monitor);
}

KernelTimings time_kernels(const KernelBenchmark& benchmark, Device device, bench::Rivals& rivals, Monitor& monitor) {
  KernelTimings timings{workload_for(benchmark, monitor), device.description(), rivals.descriptions(),
                        rivals.absences()};
  bench::Suite suite(timings.workload, device, benchmark.selection, benchmark.timer, rivals);
  timings.has_every_form = benchmark.selection.forms.empty() && !benchmark.selection.type;
  timings.roofline = suite.roofline();
  for (const bench::Case& one : suite.cases()) {
    monitor.progress({"timing", "cases"}, std::ssize(timings.rows), std::ssize(suite.cases()));
    try {
      timings.rows.push_back({one, suite.measure(timings.rows.size())});
    } catch (const OutOfMemory& error) {
      throw OutOfMemory(
          fmt::format("{} at {} does not fit, with the CPU's copy that checks it. Use a smaller "
                      "--batch-size ({})",
                      one.pass, one.shape, error.what()));
    }
  }
  return timings;
}

}  // namespace effnet
