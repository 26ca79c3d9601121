#include <fmt/core.h>

#include <nlohmann/json.hpp>

#include "effnet/apps/cli/commands.h"
#include "effnet/apps/study/step_benchmark.h"

namespace effnet::cli {
namespace {

struct BenchStep {
  std::string job = "train";
  double seconds = StepBenchmark().seconds;
  RecipeFlags flags;

  void declare(CLI::App& app) {
    app.add_option("--job", job, "Forward, loss, backward and update, or prediction [train]")
        ->check(CLI::IsMember({"train", "infer"}));
    app.add_option("--seconds", seconds, "How long to time, after the warm-up [3]")->check(CLI::NonNegativeNumber);
    flags.add(app, {"model", "width", "depth", "size", "batch_size", "optimizer", "freeze_backbone", "device",
                    "precision", "fuse", "threads"});
  }

  void run(Console& console) const {
    const Recipe recipe = flags.recipe();
    const StepTiming timing = time_step({recipe, job == "train", seconds}, console);
    const double rate = 1e3 * recipe.batch_size / timing.median_ms;
    if (console.json) {
      return console.print(metrics::dump({{"model", timing.model},
                                          {"size", timing.size},
                                          {"batch_size", recipe.batch_size},
                                          {"job", job},
                                          {"device", timing.machine},
                                          {"ms", timing.median_ms},
                                          {"fastest_ms", timing.fastest_ms},
                                          {"slowest_ms", timing.slowest_ms},
                                          {"samples", timing.samples},
                                          {"images_per_s", rate},
                                          {"peak_mib", timing.peak_mib}}));
    }
    console.print(
        fmt::format("{} {}, batch {} at {} pixels, on {}\n{:.3f} ms a step (median of {}; {:.3f} to {:.3f}), {:.0f} "
                    "images/s, peak {:.0f} MiB\n",
                    timing.model, job, recipe.batch_size, timing.size, timing.machine, timing.median_ms, timing.samples,
                    timing.fastest_ms, timing.slowest_ms, rate, timing.peak_mib));
  }
};

}  // namespace

void add_bench(CLI::App& app, Console& console) {
  CLI::App& bench = *app.add_subcommand("bench", "Measure speed")->require_subcommand(1);
  add_command<BenchStep>(bench, console, "step", "Time the step that train or predict runs, on random weights");
}

}  // namespace effnet::cli
