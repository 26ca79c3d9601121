#include "effnet/bench/harness.h"

#include <benchmark/benchmark.h>
#include <fmt/core.h>

#include <cstdlib>
#include <list>
#include <map>
#include <set>

#include "effnet/apps/bench/suite.h"
#include "effnet/kernels/platform/error.h"
#include "effnet/models/backbones/registry.h"

namespace effnet::bench {
namespace {

constexpr const char* kUsage =
    "[--benchmark_filter=REGEX] [--model=NAME] [--size=PIXELS] [--batch-size=IMAGES] [--block=size=28,in=40,...]\n"
    "  [--type=f32|bf16|f16] [--seconds=A_CASE] [--warm] [cuda | INSTRUCTION_SET]";

struct Settings {
  Device device = Device::cpu();
  Architecture architecture{.backbone = kDefaultBackbone, .classes = 3};
  std::vector<std::string> blocks;
  int batch = 32;
  std::optional<DType> type;
  TimerOptions timer{.seconds = 0.02};
};

double positive_number(const std::string& flag, const std::string& text) {
  char* end = nullptr;
  const double number = std::strtod(text.c_str(), &end);
  if (*end == 0 && number > 0 && number < 1e6) return number;
  throw UsageError(fmt::format("{} takes a number above 0, not '{}'", flag, text));
}

int whole_number(const std::string& flag, const std::string& text) {
  const double number = positive_number(flag, text);
  if (number == std::floor(number)) return static_cast<int>(number);
  throw UsageError(fmt::format("{} takes a whole number, not '{}'", flag, text));
}

// Of what Google Benchmark has left.
Settings parse_settings(int argc, char** argv) {
  Settings settings;
  for (const std::string argument : std::vector(argv + 1, argv + argc)) {
    const std::string flag = argument.substr(0, argument.find('='));
    const std::string value = argument.substr(std::min(flag.size() + 1, argument.size()));
    if (flag == "--model") {
      settings.architecture.backbone = value;
    } else if (flag == "--size") {
      settings.architecture.size = whole_number(flag, value);
    } else if (flag == "--batch-size") {
      settings.batch = whole_number(flag, value);
    } else if (flag == "--block") {
      settings.blocks.push_back(value);
    } else if (flag == "--type") {
      settings.type = type_named(value);
    } else if (flag == "--seconds") {
      settings.timer.seconds = positive_number(flag, value);
    } else if (argument == "--warm") {
      settings.timer.warm = true;
    } else if (argument.starts_with('-')) {
      throw UsageError(fmt::format("there is no option {}. The options are\n  {}", flag, kUsage));
    } else {
      settings.device = argument == "cuda" ? Device::cuda() : Device::cpu(argument);
    }
  }
  return settings;
}

class Harness {
 public:
  Harness(Settings settings, std::vector<std::string> families)
      : settings_(std::move(settings)), families_(std::move(families)), rivals_(settings_.device, settings_.timer) {}

  // Returns whether every answer was right.
  bool run() {
    const int batch = settings_.batch;
    Suite& many = add_suite(batch, settings_.timer);
    add_job(fmt::format("train{}", batch), many,
            [](const Case& one) { return one.form == Form::fused && one.family != "mbconv"; });
    const auto is_folded = [](const Case& one) { return one.form == Form::folded; };
    // A single image's whole step fits in the cache.
    if (batch != 1) add_job("infer1", add_suite(1, {settings_.timer.seconds, true}), is_folded);
    add_job(fmt::format("infer{}", batch), many, is_folded);
    add_rows(fmt::format("blocks{}", batch), many, "each",
             [](const Case& one) { return one.form == Form::fused && one.family == "mbconv"; });
    for (const Form form : {Form::plain, Form::bare}) {
      add_rows(fmt::format("{}{}", name_of(form), batch), many, "each",
               [=](const Case& one) { return one.form == form; });
    }

    const Roofline& roofline = many.roofline();
    benchmark::AddCustomContext(
        "machine", fmt::format("{}, {:.0f} GFLOP/s, {:.1f} GB/s", settings_.device.description(), roofline.flops / 1e9,
                               roofline.bytes / 1e9));
    std::string rivals;
    for (const std::string& rival : rivals_.descriptions()) rivals += rival + ". ";
    for (const std::string& absence : rivals_.absences()) rivals += absence + " ";
    if (!rivals.empty()) benchmark::AddCustomContext("rivals", rivals);
    benchmark::RunSpecifiedBenchmarks();
    benchmark::ClearRegisteredBenchmarks();
    return all_right_;
  }

 private:
  using Indices = std::vector<size_t>;
  using Filter = std::function<bool(const Case&)>;

  Suite& add_suite(int batch, const TimerOptions& timer) {
    const Workload workload = settings_.blocks.empty() ? workload_of(settings_.architecture, batch)
                                                       : workload_of_blocks(settings_.blocks, batch);
    const std::optional<Roofline> known = suites_.empty() ? std::nullopt : std::optional(suites_.front().roofline());
    return suites_.emplace_back(workload, settings_.device, Selection{.families = families_, .type = settings_.type},
                                timer, rivals_, known);
  }

  static Indices indices_of(const Suite& suite, const Filter& belongs) {
    Indices indices;
    for (size_t i = 0; i < suite.cases().size(); ++i) {
      if (belongs(suite.cases()[i])) indices.push_back(i);
    }
    return indices;
  }

  // JOB/all for the passes of a whole step, and its rows.
  void add_job(const std::string& job, Suite& suite, const Filter& belongs) {
    add(job + "/all", suite, indices_of(suite, belongs), true);
    add_rows(job, suite, "all", belongs);
  }

  // JOB/SUM/PASS for one pass through all layers, and JOB/one/PASS/SHAPE.
  void add_rows(const std::string& job, Suite& suite, const char* sum, const Filter& belongs) {
    std::set<std::string> seen;
    for (const size_t i : indices_of(suite, belongs)) {
      const std::string& pass = suite.cases()[i].pass;
      if (!seen.insert(pass).second) continue;
      add(fmt::format("{}/{}/{}", job, sum, pass), suite,
          indices_of(suite, [&](const Case& one) { return belongs(one) && one.pass == pass; }), true);
    }
    for (const size_t i : indices_of(suite, belongs)) {
      add(fmt::format("{}/one/{}/{}", job, suite.cases()[i].pass, suite.cases()[i].shape), suite, {i}, false);
    }
  }

  // Rows share the latest measurement of a case, so the parts add up to the sums. A repeated row gets a new one.
  Measurement measure(Suite& suite, size_t index, const std::string& row) {
    auto& [measurement, rows] = latest_[&suite.cases()[index]];
    if (rows.contains(row)) rows.clear();
    if (rows.empty()) measurement = suite.measure(index);
    rows.insert(row);
    return measurement;
  }

  // The suite takes its own samples, so there is one iteration, whose time is their median.
  void add(const std::string& name, Suite& suite, const Indices& indices, bool counts_layers) {
    if (indices.empty()) return;
    const auto body = [=, this, &suite](benchmark::State& state) {
      Total total;
      double error = 0;
      std::string engine;
      for (const size_t i : indices) {
        const Case& one = suite.cases()[i];
        const Measurement measured = measure(suite, i, name);
        if (!measured.is_right) {
          all_right_ = false;
          return state.SkipWithError(
              fmt::format("{} {} is off by {:.1e}", one.pass, one.shape, measured.error).c_str());
        }
        total.add(measured, counts_layers ? one.layers : 1);
        error = std::max(error, measured.error);
        for (const RivalResult& part : measured.rival) engine += (engine.empty() ? "" : " + ") + part.engine;
      }
      const double seconds = total.timing.median;
      while (state.KeepRunning()) state.SetIterationTime(seconds);
      state.counters["GFLOP/s"] = total.work.flops() / seconds / 1e9;
      state.counters["GB/s"] = total.work.bytes / seconds / 1e9;
      state.counters["roof"] = total.least_seconds / seconds;
      state.counters["spread"] = (total.timing.high - total.timing.low) / seconds;
      state.counters["error"] = error;
      if (std::isnan(total.speed_up())) return;
      state.counters["rival_ms"] = 1e3 * total.rival.median;
      state.counters["speed_up"] = total.speed_up();
      if (!counts_layers && suite.cases()[indices[0]].rival.size() <= 2) state.SetLabel(engine);
    };
    benchmark::RegisterBenchmark(name.c_str(), body)->Unit(benchmark::kMillisecond)->UseManualTime()->Iterations(1);
  }

  Settings settings_;
  std::vector<std::string> families_;
  Rivals rivals_;
  std::list<Suite> suites_;
  std::map<const Case*, std::pair<Measurement, std::set<std::string>>> latest_;
  bool all_right_ = true;
};

}  // namespace

int run_benchmarks(int argc, char** argv, const std::vector<std::string>& families) try {
  benchmark::Initialize(&argc, argv, [] { fmt::print("{}\nAll of Google Benchmark's options work too.\n", kUsage); });
  return Harness(parse_settings(argc, argv), families).run() ? EXIT_SUCCESS : EXIT_FAILURE;
} catch (const std::exception& error) {
  fmt::print(stderr, "{}: {}\n", argv[0], error.what());
  return EXIT_FAILURE;
}

}  // namespace effnet::bench
