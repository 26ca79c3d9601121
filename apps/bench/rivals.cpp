#include "effnet/apps/bench/rivals.h"

#include <algorithm>
#include <map>

#include "effnet/kernels/platform/error.h"

namespace effnet::bench {
namespace {

// An engine's calls share a workspace, which lasts as long as they do.
std::vector<Call> calls_of(const Engine& engine, const std::vector<Arguments>& sets, Device device) {
  Tensor workspace = Tensor::empty({static_cast<int64_t>(engine.workspace_bytes) + 1}, device, DType::u8);
  std::vector<Call> calls;
  calls.reserve(sets.size());
  for (const Arguments& set : sets) {
    calls.emplace_back([&engine, set, workspace]() mutable { engine.run(set, workspace.mutable_view().data); });
  }
  return calls;
}

}  // namespace

void Refusals::attempt(const std::function<void()>& step) {
  try {
    step();
  } catch (const Error& refusal) {
    latest = refusal.what();
  }
}

std::vector<Engine> Refusals::unless_empty(std::vector<Engine> engines) const {
  if (engines.empty() && !latest.empty()) throw Error(latest);
  return engines;
}

Rivals::Rivals(Device device, const TimerOptions& options) : device_(device), options_(options) {
  if (device.is_host()) return;
  for (const auto open : {open_cublas, open_cudnn}) {
    try {
      libraries_.push_back(open(device));
    } catch (const Error& why_not) {
      absences_.push_back(std::string("A rival is left out: ") + why_not.what() + ".");
    }
  }
}

Rivals::Rivals(Device device, const TimerOptions& options, std::vector<std::unique_ptr<RivalLibrary>> libraries)
    : device_(device), options_(options), libraries_(std::move(libraries)) {}

std::vector<std::string> Rivals::descriptions() const {
  std::vector<std::string> all;
  for (const auto& library : libraries_) all.push_back(library->description());
  return all;
}

const RivalResult& Rivals::best(const Operation& operation) {
  const auto found = std::find_if(known_.begin(), known_.end(),
                                  [&](const RivalResult& known) { return known.operation == operation; });
  return found != known_.end() ? *found : known_.emplace_back(search(operation));
}

RivalResult Rivals::search(const Operation& operation) {
  Refusals refusals{"no library offers an engine"};
  std::vector<Engine> engines;
  for (const auto& library : libraries_) {
    refusals.attempt([&] {
      for (Engine& engine : library->engines(operation)) engines.push_back(std::move(engine));
    });
  }
  RivalResult result{.operation = operation, .failure = refusals.latest, .offered = static_cast<int>(engines.size())};
  if (engines.empty()) return result;

  // All engines take turns on the same tensors.
  std::vector<Arguments> sets;
  const Rotation rotation(
      device_,
      [&](Operands& operands) {
        sets.push_back(arguments_of(operation, operands));
        return Call();
      },
      options_.warm);

  // Some engines are a hundred times slower than the best, so a single call decides which are worth a graph. The margin
  // covers the time to launch it.
  constexpr double kLaunchSeconds = 100e-6;
  std::multimap<double, const Engine*> ranking;
  for (const Engine& engine : engines) {
    refusals.attempt([&] {
      const std::vector<Call> calls = calls_of(engine, sets, device_);
      calls.back()();
      const double once = seconds_of(device_, calls[0]);
      const bool hopeless = !ranking.empty() && once > 2 * ranking.begin()->first + kLaunchSeconds;
      ranking.emplace(hopeless ? once : time_calls(device_, calls, 0).median, &engine);
    });
  }

  const std::vector<Tensor> expected = results_of(plain_setup(operation, Filters::by_channel), Device::cpu());
  for (auto place = ranking.begin(); place != ranking.end() && result.engine.empty(); ++place) {
    const Engine& engine = *place->second;
    const auto once = [&](Operands& operands) {
      return calls_of(engine, {arguments_of(operation, operands)}, device_)[0];
    };
    refusals.attempt([&] {
      const double error = largest_error(results_of(once, device_), expected);
      if (!(error <= tolerance_of(operation.type))) {
        ++result.wrong;
        throw Error(engine.name + " gives a wrong answer");
      }
      result.timing = time_calls(device_, calls_of(engine, sets, device_), options_.seconds);
      result.engine = engine.name;
      result.error = error;
    });
  }
  result.failure = result.engine.empty() ? refusals.latest : "";
  return result;
}

}  // namespace effnet::bench
