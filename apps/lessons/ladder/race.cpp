// Lesson 8 on a real card: checks the ladder's kernels, then times them on B0's layers. See docs/lessons/8-ladder.md.
#include <fmt/core.h>

#include <array>
#include <memory>

#include "effnet/apps/lessons/ladder/ladder.h"
#include "effnet/bench/cuda/cudnn_depthwise.h"
#include "effnet/bench/cuda/timer.h"
#include "effnet/kernels/error.h"

namespace effnet::ladder {
namespace {

constexpr int kBatch = 32, kNoCard = 77;  // the status that test runners take for "skipped"

struct RaceLayer {
  int side, channels, kernel, stride;
};
constexpr std::array<RaceLayer, 5> kRaceLayers{
    {{112, 32, 3, 1}, {112, 96, 3, 2}, {28, 240, 5, 1}, {14, 672, 5, 2}, {7, 1152, 5, 1}}};

// It searches for its algorithm on its first run of each problem.
Rung cudnn_rung() {
  const auto rival = std::make_shared<std::unique_ptr<bench::CudnnDepthwise>>();
  return {"cuDNN", [rival](const Problem& problem, const Tensor& x, Tensor& y) {
            if (!*rival || (*rival)->window() != problem.window) {
              *rival = std::make_unique<bench::CudnnDepthwise>(problem.window, problem.weight);
            }
            (*rival)->run(x, y);
          }};
}

// A kernel gets a time only for a right answer.
double microseconds(const Rung& rung, const Problem& problem) {
  const Device card = problem.x.device();
  std::vector<Tensor> inputs, outputs{problem.new_output()};
  rung.run(problem, problem.x, outputs[0]);
  if (const std::string fault = problem.fault_in(outputs[0], rung.activates); !fault.empty()) throw Error(fault);

  const int sets = bench::sets_past_l2(problem.x.bytes() + outputs[0].bytes());
  while (std::ssize(inputs) < sets) inputs.push_back(problem.x.clone());
  while (std::ssize(outputs) < sets) outputs.push_back(problem.new_output());
  return bench::median_microseconds(card, sets, [&](int set) { rung.run(problem, inputs[set], outputs[set]); });
}

// No pass that reads and writes x, such as an unfused SiLU, can be much faster than this.
double copy_microseconds(const Problem& problem) {
  const int sets = bench::sets_past_l2(2 * problem.x.bytes());
  std::vector<Tensor> copies;
  while (std::ssize(copies) < 2 * sets) copies.push_back(problem.x.clone());
  return bench::median_microseconds(problem.x.device(), sets,
                                    [&](int set) { copies[2 * set].copy_from(copies[2 * set + 1]); });
}

void race(std::vector<Rung> runners, Device card) {
  if (bench::has_cudnn()) {
    runners.push_back(cudnn_rung());
  } else {
    fmt::print("cuDNN is left out: this build was made without it (EFFNET_CUDNN).\n");
  }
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
  fmt::print("\n");
}

int climb() {
  std::string why_not;
  const Device card = Device::best(&why_not);
  if (card.is_host()) {
    fmt::print("There is no card to time the kernels on: {}.\nlesson_8_ladder_shim checks them without one.\n",
               why_not);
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
