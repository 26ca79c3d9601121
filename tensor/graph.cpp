#include "effnet/tensor/graph.h"

#include <algorithm>

#include "effnet/kernels/platform/error.h"
#include "effnet/tensor/autograd.h"
#include "effnet/tensor/storage.h"

namespace effnet {
namespace {

// Joins the ranges that overlap. Those that only touch may lie in two segments.
std::vector<MemoryRange> joined(std::vector<MemoryRange> ranges) {
  std::sort(ranges.begin(), ranges.end(), [](MemoryRange a, MemoryRange b) { return a.begin < b.begin; });
  std::vector<MemoryRange> result;
  for (const MemoryRange& range : ranges) {
    if (result.empty() || range.begin >= result.back().begin + result.back().bytes) {
      result.push_back(range);
    } else {
      result.back().bytes = std::max<size_t>(result.back().bytes, range.begin + range.bytes - result.back().begin);
    }
  }
  return result;
}

class Tracing {
 public:
  Tracing(DeviceContext& context, MemoryTrace& trace, bool capturing) : context_(context) {
    if (context.trace != nullptr) throw Error("a captured step cannot run another inside it");
    trace = {.capturing = capturing, .start = context.clock};
    context.trace = &trace;
  }
  ~Tracing() { context_.trace = nullptr; }
  Tracing(const Tracing&) = delete;
  Tracing& operator=(const Tracing&) = delete;

 private:
  DeviceContext& context_;
};

}  // namespace

class StepGraphs::Recording {
 public:
  // The first run, which lets kernels make their plans and scratch memory, and layers their copies of the weights.
  Recording(DeviceContext& context, const std::function<void()>& step) : context_(context) {
    const Tracing tracing(context_, trace_, false);
    step();
    bindings_ = context_.bindings;
  }

  bool inputs_unchanged() const {
    return bindings_ == context_.bindings && std::all_of(trace_.outside.begin(), trace_.outside.end(), [](auto& entry) {
             const MemoryTrace::Use& use = entry.second;
             const auto storage = use.storage.lock();
             return storage && (use.assumed_version == 0 || use.assumed_version == storage->version());
           });
  }

  // Returns false, having run nothing, if there was no memory for a capture.
  bool replay(const std::function<void()>& step, const Vote& in_any_process) {
    context_.publish_random_state(context_.random.key);
    if (in_any_process(!graph_ || !temporaries_are_free()) && in_any_process(!capture(step))) {
      // Copies of these, such as the weights in 16 bits, count as refreshed by kernels that will now never run.
      for (const auto& [address, use] : trace_.outside) {
        if (const auto storage = use.storage.lock()) storage->write();
      }
      return false;
    }
    graph_->replay();
    context_.draws += draws_;
    for (const auto& [address, use] : trace_.outside) {
      if (const auto storage = use.storage.lock(); storage && use.written) storage->write();
    }
    return true;
  }

 private:
  bool temporaries_are_free() const {
    return std::all_of(trace_.temporaries.begin(), trace_.temporaries.end(),
                       [&](MemoryRange range) { return context_.allocator.is_free(range); });
  }

  // A card can free nothing during a capture, so a step may find no room there and yet fit when it is simply run.
  bool capture(const std::function<void()>& step) {
    graph_.reset();
    const Tracing tracing(context_, trace_, true);
    std::unique_ptr<kernels::Graph> graph;
    try {
      graph = context_.backend->capture(step);
    } catch (const OutOfMemory&) {
    }
    draws_ = context_.draws - context_.random.offset;
    context_.draws = context_.random.offset;  // nothing has run yet
    if (!graph) return false;
    trace_.temporaries = joined(std::move(trace_.temporaries));
    if (!temporaries_are_free()) {
      throw Error(
          "a captured step kept a tensor that it made. Copy results into a tensor that was made before the step");
    }
    graph_ = std::move(graph);
    return true;
  }

  DeviceContext& context_;
  MemoryTrace trace_;
  uint64_t bindings_ = 0, draws_ = 0;
  std::unique_ptr<kernels::Graph> graph_;
};

StepGraphs::StepGraphs(Device device, Vote in_any_process)
    : device_(device), in_any_process_(std::move(in_any_process)) {}

StepGraphs::~StepGraphs() {
  const Turn turn = device_.take_turn();
  recordings_.clear();
}

void StepGraphs::run(Key key, const std::function<void()>& step) {
  const Turn turn = device_.take_turn();  // or a capture would record other threads' kernels too
  const DeviceMode mode = device_.mode();
  if (!mode.graphs || !device_.backend().has_graphs()) return step();
  key.insert(key.end(),
             {mode.fuses ? 1 : 0, static_cast<int>(mode.precision), mode.overlaps ? 1 : 0, grad_enabled() ? 1 : 0});
  std::unique_ptr<Recording>& recording = recordings_[key];
  if (!in_any_process_(!recording || !recording->inputs_unchanged()) && recording->replay(step, in_any_process_)) {
    ++replays_;
  } else {
    recording = std::make_unique<Recording>(device_.context(), step);
  }
}

}  // namespace effnet
