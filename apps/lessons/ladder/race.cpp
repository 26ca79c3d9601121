// Lesson 8 on a real card: checks the ladder's kernels, then times them on B0's layers. See docs/lessons/8-ladder.md.
#include <fmt/core.h>

#include <array>

#include "effnet/apps/bench/rivals.h"
#include "effnet/apps/lessons/ladder/ladder.h"
#include "effnet/kernels/platform/error.h"

namespace effnet::ladder {
namespace {

constexpr int kBatch = 32, kNoCard = 77;  // the status that test runners take for "skipped"

struct RaceLayer {
  int side, channels, kernel, stride;
};
constexpr std::array<RaceLayer, 5> kRaceLayers{
    {{112, 32, 3, 1}, {112, 96, 3, 2}, {28, 240, 5, 1}, {14, 672, 5, 2}, {7, 1152, 5, 1}}};

// `call_on_new_tensors` is asked for as many calls as push each other's tensors out of the cache.
double microseconds(Device card, size_t bytes_a_call, const std::function<bench::Call()>& call_on_new_tensors) {
  std::vector<bench::Call> calls(bench::sets_past_cache(card, bytes_a_call));
  for (bench::Call& call : calls) call = call_on_new_tensors();
  return 1e6 * bench::time_calls(card, calls, bench::TimerOptions().seconds).median;
}

// A kernel gets a time only for a right answer.
double microseconds(const Rung& rung, const Problem& problem) {
  Tensor checked = problem.new_output();
  rung.run(problem, problem.x, checked);
  if (const std::string fault = problem.fault_in(checked, rung.activates); !fault.empty()) throw Error(fault);
  return microseconds(checked.device(), problem.x.bytes() + checked.bytes(), [&] {
    return [&, x = problem.x.clone(), y = problem.new_output()]() mutable { rung.run(problem, x, y); };
  });
}

// No pass that reads and writes x, such as an unfused SiLU, can be much faster than this.
double copy_microseconds(const Problem& problem) {
  return microseconds(problem.x.device(), 2 * problem.x.bytes(), [&] {
    return [from = problem.x.clone(), to = problem.x.clone()]() mutable { to.copy_from(from); };
  });
}

// The fastest of its engines that gives the right answer.
void race_cudnn(const std::vector<Problem>& problems, Device card) {
  bench::Rivals rivals(card, {});
  std::string failure;
  fmt::print("\n  {:<22}", "cuDNN");
  for (const Problem& problem : problems) {
    const bench::RivalResult& best =
        rivals.best({.kind = bench::Operation::Kind::depthwise, .window = problem.window, .type = DType::bf16});
    fmt::print("{:>14}", best.engine.empty() ? "none" : fmt::format("{:.1f}", 1e6 * best.timing.median));
    if (best.engine.empty()) failure = best.failure;
  }
  fmt::print("\n{}", failure.empty() ? "" : "Where there is none: " + failure + ".\n");
  for (const std::string& absence : rivals.absences()) fmt::print("{}\n", absence);
}

void race(const std::vector<Rung>& runners, Device card) {
  std::vector<Problem> problems;
  fmt::print("\nMicroseconds at batch {}, by side, channels, filter and stride:\n  {:<22}", kBatch, "");
  for (const RaceLayer& layer : kRaceLayers) {
    problems.emplace_back(Shape{kBatch, layer.side, layer.side, layer.channels}, Sliding{layer.kernel, layer.stride},
                          card);
    fmt::print("{:>14}", fmt::format("{} {} k{} s{}", layer.side, layer.channels, layer.kernel, layer.stride));
  }
  for (const Rung& rung : runners) {
    fmt::print("\n  {:<22}", rung.name);
    for (const Problem& problem : problems) fmt::print("{:>14.1f}", microseconds(rung, problem));
  }
  fmt::print("\n  {:<22}", "one copy of x");
  for (const Problem& problem : problems) fmt::print("{:>14.1f}", copy_microseconds(problem));
  race_cudnn(problems, card);
}

int climb() {
  std::string why_not;
  const Device card = Device::best(&why_not);
  if (card.is_host()) {
    fmt::print("There is no card to time the kernels on: {}.\n`make kernel` checks them without one.\n", why_not);
    return kNoCard;
  }
  fmt::print("On {}:\n", card.description());
  const std::vector<Rung> all = rungs(card);
  if (!check_rungs(all, card)) return 1;
  race(all, card);
  return 0;
}

}  // namespace
}  // namespace effnet::ladder

int main() {
  try {
    return effnet::ladder::climb();
  } catch (const std::exception& error) {
    std::printf("\nFAILED: %s\n", error.what());
    return 1;
  }
}
