// Times each CPU kernel on EfficientNet-B0's shapes, beside what the machine can do.
//
// `roof` is the share of the measured time that the machine would need at its peak arithmetic or at its peak memory
// bandwidth, whichever is slower. SiLU is not counted as arithmetic. A pass that is repeated finds small tensors in the
// last-level cache, so it can exceed 1.
#include <benchmark/benchmark.h>
#include <fmt/core.h>

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <set>

#include "effnet/bench/passes.h"
#include "effnet/kernels/cpu/backend.h"

namespace effnet::bench {
namespace {

struct Peaks {
  double flops, bytes;  // a second
};

double seconds_of(const std::function<void()>& work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

// Bytes read plus bytes written, in a copy far larger than the caches.
double measure_bandwidth(kernels::Backend& backend) {
  constexpr size_t kBytes = size_t{256} << 20;
  auto* memory = static_cast<char*>(backend.allocate(2 * kBytes));
  backend.zero(memory, 2 * kBytes);
  double best = 0;
  for (int attempt = 0; attempt < 5; ++attempt) {
    best = std::max(best, 2 * kBytes / seconds_of([&] { backend.copy(memory + kBytes, memory, kBytes); }));
  }
  backend.release(memory);
  return best;
}

void add_benchmark(const std::string& name, const std::vector<TimedPass>& passes, Peaks peaks) {
  const auto body = [=](benchmark::State& state) {
    const auto run_all = [&] {
      for (const TimedPass& pass : passes) pass.run();
    };
    run_all();
    double seconds = 0, flops = 0, bytes = 0, least_seconds = 0;
    while (state.KeepRunning()) seconds += seconds_of(run_all);
    seconds /= static_cast<double>(state.iterations());
    for (const TimedPass& pass : passes) {
      flops += pass.flops;
      bytes += pass.bytes;
      least_seconds += std::max(pass.flops / peaks.flops, pass.bytes / peaks.bytes);
    }
    state.counters["GFLOP/s"] = flops / seconds / 1e9;
    state.counters["GB/s"] = bytes / seconds / 1e9;
    state.counters["roof"] = least_seconds / seconds;
  };
  benchmark::RegisterBenchmark(name.c_str(), body)->Unit(benchmark::kMillisecond)->UseRealTime();
}

// JOB/all, JOB/all/KIND for one kind of pass through the whole network, and JOB/one/KIND/SHAPE.
void add_job(const std::string& job, const std::vector<TimedPass>& passes, Peaks peaks) {
  add_benchmark(job + "/all", passes, peaks);
  std::set<std::string> seen;
  for (const TimedPass& pass : passes) {
    if (!seen.insert(pass.kind).second) continue;
    std::vector<TimedPass> same = passes;
    std::erase_if(same, [&](const TimedPass& other) { return other.kind != pass.kind; });
    add_benchmark(fmt::format("{}/all/{}", job, pass.kind), same, peaks);
  }
  for (const TimedPass& pass : passes) {
    const std::string name = fmt::format("{}/one/{}/{}", job, pass.kind, pass.shape);
    if (seen.insert(name).second) add_benchmark(name, {pass}, peaks);
  }
}

void run(const std::string& instruction_set) {
  const auto backend = kernels::cpu::open_backend(instruction_set);
  const Peaks peaks{kernels::cpu::measure_peak_flops(instruction_set), measure_bandwidth(*backend)};
  benchmark::AddCustomContext("machine", fmt::format("{}, {:.0f} GFLOP/s, {:.1f} GB/s", backend->description(),
                                                     peaks.flops / 1e9, peaks.bytes / 1e9));
  B0Passes b0(*backend, 224);
  add_job("train32", b0.training(32), peaks);
  add_job("infer1", b0.inference(1), peaks);
  add_job("infer32", b0.inference(32), peaks);
  benchmark::RunSpecifiedBenchmarks();
  benchmark::ClearRegisteredBenchmarks();
}

}  // namespace
}  // namespace effnet::bench

// kernels_bench [--benchmark_filter=REGEX] [INSTRUCTION_SET]
int main(int argc, char** argv) try {
  benchmark::Initialize(&argc, argv);
  effnet::bench::run(argc > 1 ? argv[1] : effnet::kernels::cpu::instruction_sets().at(0));
} catch (const std::exception& error) {
  std::fprintf(stderr, "kernels_bench: %s\n", error.what());
  return EXIT_FAILURE;
}
