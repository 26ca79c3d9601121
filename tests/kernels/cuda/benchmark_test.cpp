// The benchmarks on a card. The rival here is made of effnet's plain kernels, so that a simulated card can run it.
#include <algorithm>
#include <nlohmann/json.hpp>
#include <set>

#include "effnet/apps/bench/jobs/kernel_benchmark.h"
#include "effnet/tensor/graph.h"
#include "effnet/tests/kernels/cuda/card.h"
#include "effnet/tests/support/support.h"

namespace effnet::testing {
namespace {

// Of its engines for SiLU, those that would win do not work.
class PretendRival final : public bench::RivalLibrary {
 public:
  explicit PretendRival(Device card) : card_(card) {}

  std::string description() const override { return "pretend 1.0"; }

  std::vector<bench::Engine> engines(const bench::Operation& operation) override {
    if (operation.kind != bench::Operation::Kind::silu) throw Error("it knows only SiLU");
    const auto silu_of_first = [this, operation](int64_t count) {
      return [=, this](const bench::Arguments& a, void* /*workspace*/) {
        if (operation.pass == bench::Operation::Pass::forward) {
          card_.kernels().unary(Unary::silu, a.x.as<float>(), a.y.as<float>(), count);
        } else {
          card_.kernels().unary_backward(Unary::relu, a.x.as<float>(), a.y.as<float>(), a.x_grad.as<float>(), count);
        }
      };
    };
    const int64_t size = operation.window.input().size();
    return {{"refuses", 0, [](const bench::Arguments& /*a*/, void* /*workspace*/) { throw Error("not supported"); }},
            {"leaves a value out", 0, silu_of_first(size - 1)},
            {"whole", 1024, silu_of_first(size)}};
  }

 private:
  Device card_;
};

// Timing starts by streaming several times L2 through the card. The shim's small card covers that for the simulator.
std::optional<Device> card_for_timing(Needs needs) {
  const auto card = test_card(needs);
  if (!card || !contains(card->description(), "simulated") || card->backend().cache_bytes() < 1 << 20) return card;
  skip("a simulated card with an L2 of real size would take minutes");
  return std::nullopt;
}

KernelTimings small_timings(Device card, KernelBenchmark benchmark, bool with_rival) {
  benchmark.timer.seconds = 0;
  std::vector<std::unique_ptr<bench::RivalLibrary>> libraries;
  if (with_rival) libraries.push_back(std::make_unique<PretendRival>(card));
  bench::Rivals rivals(card, benchmark.timer, std::move(libraries));
  Monitor monitor;
  return time_kernels(benchmark, card, rivals, monitor);
}

TEST_CASE("every benchmark case has the CPU's answer on a card") {
  const auto card = test_card(Needs::sixteen_bits);
  if (!card) return;
  const bench::Workload network{"small", 2, {{{8, 8, 1}, 6}, {{8, 8, 2, 5, 1}, 6}}, 12, 16, 64};
  std::set<bench::Form> forms;
  for (const bench::Case& one : cases_for(network, *card)) {
    if (one.shape == "1000_classes") continue;  // slow on a simulated card
    const double error = bench::largest_error(results_of(one.setup, *card), results_of(one.setup, Device::cpu()));
    CHECK_MESSAGE(error <= one.tolerances * bench::tolerance_of(one.type), one.pass, " ", name_of(one.form), " ",
                  one.shape);
    forms.insert(one.form);
  }
  CHECK(forms.size() == bench::kFormNames.size());
}

TEST_CASE("a rival's engine counts only if it runs and is right") {
  const auto card = card_for_timing(Needs::any_card);
  if (!card) return;
  KernelBenchmark benchmark{.blocks = {"size=4,in=8,expansion=1"}, .selection = {{"silu", "depthwise"}, {"plain"}}};
  benchmark.recipe.batch_size = 2;
  const KernelTimings timings = small_timings(*card, benchmark, true);
  CHECK(timings.wrong_count() == 0);
  const metrics::Json rows = timings.json()["rows"];
  REQUIRE(rows.size() == 5);

  CHECK(rows[0]["speed_up"].is_null());
  CHECK(rows[0]["rival"][0]["failure"] == "it knows only SiLU");
  CHECK(rows[3]["pass"] == "silu_forward");
  CHECK(rows[3]["rival"][0]["engine"] == "whole");
  CHECK(rows[3]["speed_up"].is_number());
  CHECK(rows[4]["rival"][0]["faster_but_wrong"] == 2);
  CHECK(rows[4]["speed_up"].is_null());

  const std::string text = timings.text();
  for (const char* part : {"Rival: pretend 1.0", "none for depthwise_forward", "against cuDNN's best"}) {
    CHECK_MESSAGE(contains(text, part), text);
  }
  CHECK(contains(timings.chart(), "silu_forward"));
}

TEST_CASE("fused passes and whole blocks are timed in a graph") {
  const auto card = card_for_timing(Needs::sixteen_bits);
  if (!card) return;
  KernelBenchmark benchmark{.blocks = {"size=6,in=8,expansion=2"},
                            .selection = {{"depthwise", "mbconv"}, {"bare", "fused", "folded"}},
                            .timer = {.warm = true}};
  benchmark.recipe.batch_size = 2;
  const KernelTimings timings = small_timings(*card, benchmark, false);
  CHECK(timings.rows.size() == 6);
  for (const KernelTimings::Row& row : timings.rows) {
    CHECK_MESSAGE(row.measured.is_right, row.what.pass);
    CHECK(row.measured.timing.samples >= 3);
    CHECK(row.measured.work.bytes >= 2 * 2 * (2 * 6 * 6 * 8));
  }
}

TEST_CASE("the profiler sees each replay of a graph") {
  const auto card = test_card();
  if (!card) return;
  bench::Profiler profiler(*card);
  Trainer trainer(*card, {.network = {.width = 0.1, .depth = 0.1}, .batch = 2, .size = 16});
  StepGraphs graphs(*card);
  std::vector<std::vector<std::string>> steps(4);
  for (std::vector<std::string>& calls : steps) {
    graphs.run({}, [&] { trainer.step(); });
    for (const bench::TimedCall& call : profiler.take()) calls.push_back(call.pass + (" in " + call.layer.name));
  }
  CHECK(graphs.replays() == 3);
  CHECK(steps[3] == steps[2]);
  CHECK(std::count(steps[3].begin(), steps[3].end(), "update in ") == 1);
  CHECK(std::count(steps[3].begin(), steps[3].end(), "loss in ") == 1);
}

}  // namespace
}  // namespace effnet::testing
