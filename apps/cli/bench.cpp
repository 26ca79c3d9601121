#include <fmt/core.h>

#include <cmath>
#include <cstdlib>
#include <nlohmann/json.hpp>

#include "effnet/apps/bench/jobs/kernel_benchmark.h"
#include "effnet/apps/bench/jobs/saved_run.h"
#include "effnet/apps/bench/jobs/step_benchmark.h"
#include "effnet/apps/cli/commands.h"

namespace effnet::cli {
namespace {

// CLI11's own ranges let NaN pass.
void add_seconds(CLI::App& app, double& seconds, const std::string& help) {
  app.add_option("--seconds", seconds, help)->check([](const std::string& text) {
    const double number = std::strtod(text.c_str(), nullptr);
    return number >= 0 && std::isfinite(number) ? "" : text + " is not a number of 0 or more";
  });
}

// --compare, and the printing of a result with or without it.
class Baseline {
 public:
  void declare(CLI::App& app) {
    app.add_option("--compare", file_, "Compare with an earlier run, whose --json output is in this file")
        ->type_name("FILE");
  }
  // Before the timing, so that a wrong file wastes none of it.
  void open(Benchmark benchmark) {
    if (!file_.empty()) saved_.emplace(file_, benchmark);
  }
  void print(Console& console, metrics::Json json, const std::string& text) const {
    if (!console.json) return console.print(saved_ ? text + saved_->comparison_text(json) : text);
    if (saved_) json["comparison"] = saved_->comparison_json(json);
    console.print(metrics::dump(json));
  }

 private:
  std::string file_;
  std::optional<SavedRun> saved_;
};

struct BenchStep {
  Baseline baseline;
  std::string job = "train";
  double seconds = StepBenchmark().seconds;
  bool profile = false;
  RecipeFlags flags;

  void declare(CLI::App& app) {
    app.add_option("--job", job, "Forward, loss, backward and update, or prediction [train]")
        ->check(CLI::IsMember({"train", "infer"}));
    add_seconds(app, seconds, "How long to time, after the warm-up [3]");
    app.add_flag("--profile", profile, "Also break the step down by pass and by layer");
    baseline.declare(app);
    flags.add(app, {"model", "width", "depth", "size", "batch_size", "optimizer", "freeze_backbone", "device",
                    "precision", "fuse", "graphs", "overlap", "threads"});
  }

  void run(Console& console) {
    const Recipe recipe = flags.recipe();
    baseline.open(Benchmark::step);
    const StepTiming timing = time_step({recipe, job == "train", seconds, profile}, console);
    const double rate = 1e3 * recipe.images_a_step() / timing.median_ms;
    metrics::Json json{{"model", timing.model},
                       {"size", timing.size},
                       {"batch_size", recipe.images_a_step()},
                       {"job", job},
                       {"device", timing.machine},
                       {"ms", timing.median_ms},
                       {"low_ms", timing.low_ms},
                       {"high_ms", timing.high_ms},
                       {"fastest_ms", timing.fastest_ms},
                       {"slowest_ms", timing.slowest_ms},
                       {"samples", timing.samples},
                       {"images_per_s", rate},
                       {"peak_mib", timing.peak_mib}};
    if (timing.profile) json["profile"] = timing.profile->json();
    const std::string text = fmt::format(
        "{} {}, batch {} at {} pixels, on {}\n{:.3f} ms a step (median of {}; {:.3f} to {:.3f}), {:.0f} "
        "images/s, peak {:.0f} MiB\n",
        timing.model, job, recipe.images_a_step(), timing.size, timing.machine, timing.median_ms, timing.samples,
        timing.fastest_ms, timing.slowest_ms, rate, timing.peak_mib);
    baseline.print(console, json, timing.profile ? text + timing.profile->text() : text);
  }
};

struct BenchKernels {
  Baseline baseline;
  KernelBenchmark benchmark;
  std::string type, chart;
  RecipeFlags flags;

  template <size_t kCount>
  static void add_choices(CLI::App& app, const std::string& flag, std::vector<std::string>& chosen,
                          const std::array<std::string_view, kCount>& choices) {
    app.add_option(flag, chosen, "By default all")
        ->delimiter(',')
        ->check(CLI::IsMember(std::vector<std::string>(choices.begin(), choices.end())));
  }

  void declare(CLI::App& app) {
    add_choices(app, "--family", benchmark.selection.families, bench::kFamilies);
    add_choices(app, "--form", benchmark.selection.forms, bench::kFormNames);
    app.add_option("--type", type, "Only the kernels whose activations are f32, bf16 or f16");
    CLI::Option* block =
        app.add_option("--block", benchmark.blocks,
                       "In place of a model's blocks, like size=28,in=40,expansion=6,out=80,kernel=3,stride=2")
            ->type_name("SHAPE");
    add_seconds(app, benchmark.timer.seconds, "How long to time each kernel [0.05]");
    app.add_flag("--warm", benchmark.timer.warm, "Leave the tensors in the cache");
    app.add_option("--chart", chart, "A new SVG file for a chart")->type_name("FILE")->check(CLI::NonexistentPath);
    baseline.declare(app);
    flags.add(app, {"model", "width", "depth", "size", "batch_size", "device", "threads"});
    for (const char* flag : {"--model", "--width", "--depth", "--size"}) block->excludes(flag);
  }

  void run(Console& console) {
    if (const auto folder = std::filesystem::path(chart).parent_path(); !folder.empty() && !is_directory(folder)) {
      throw Error(fmt::format("there is no folder {} for --chart", folder.string()));
    }
    benchmark.recipe = flags.recipe();
    if (!type.empty()) benchmark.selection.type = bench::type_named(type);
    baseline.open(Benchmark::kernels);
    const KernelTimings timings = time_kernels(benchmark, console);
    baseline.print(console, timings.json(), timings.text());
    if (!chart.empty()) write_file(chart, timings.chart());
    if (timings.wrong_count() > 0) {
      throw Error(fmt::format("{} of {} kernels gave a wrong answer on {}. Please report this output",
                              timings.wrong_count(), timings.rows.size(), timings.device));
    }
  }
};

}  // namespace

void add_bench(CLI::App& app, Console& console) {
  CLI::App& bench = *app.add_subcommand("bench", "Measure speed")->require_subcommand(1);
  add_command<BenchStep>(bench, console, "step", "Time the step that train or predict runs, on random weights");
  add_command<BenchKernels>(bench, console, "kernels", "Check and time each kernel; on a GPU, beside cuDNN and cuBLAS");
}

}  // namespace effnet::cli
