// Streams, events and graphs. Work runs as late as it may: when the host waits for it, or for something that waits for
// it. So a buffer that the host reuses too early gives a wrong result. Each piece carries a clock that says what comes
// before it, by which work.cpp finds the races among the streams.
#include <algorithm>
#include <chrono>
#include <memory>
#include <utility>

#include "effnet/tests/simulator/runtime/machine.h"
#include "effnet/tests/simulator/runtime/memory.h"

using effnet::simulator::Clock;
using effnet::simulator::fail;
using effnet::simulator::machine;
using effnet::simulator::Work;

struct CUstream_st {
  int number, card;
  Clock clock;  // at its end
  std::deque<Work> queue;
  bool in_capture = false;
};

struct CUevent_st {
  int card;
  Clock clock;
  int capture = 0, queries = 0;
  std::shared_ptr<std::chrono::steady_clock::time_point> time;  // of an event that times; zero until it has passed
};

struct CUgraph_st {
  std::shared_ptr<const std::vector<Work>> works;
};

struct CUgraphExec_st : CUgraph_st {};

namespace effnet::simulator {
namespace {

// The first queued piece that the clock covers and that waits for no other. Null if there is none.
std::deque<Work>* next_before(const Clock& clock) {
  for (const auto& [number, pieces] : clock) {
    const auto stream = machine().streams.find(number);
    if (stream == machine().streams.end()) continue;
    std::deque<Work>& queue = stream->second->queue;
    if (queue.empty() || queue.front().clock.at(number) > pieces) continue;
    Clock earlier = queue.front().clock;
    earlier.erase(number);
    std::deque<Work>* const awaited = next_before(earlier);
    return awaited != nullptr ? awaited : &queue;
  }
  return nullptr;
}

Work take_front(std::deque<Work>& queue) {
  Work work = std::move(queue.front());
  queue.pop_front();
  return work;
}

bool is_idle(int card) {
  return std::all_of(machine().streams.begin(), machine().streams.end(),
                     [&](const auto& entry) { return entry.second->card != card || entry.second->queue.empty(); });
}

// Runs what the clock covers, as far as that ends. After a fault the rest is dropped.
cudaError_t advance(int card_number, const Clock& clock) {
  if (machine().capture != 0) return fail("the host waited for the card during a capture");
  SimulatedCard& card = machine().cards[card_number];
  std::deque<Work>* queue = next_before(clock);
  if (queue != nullptr) {
    const Memory::Opened opened(memory());
    for (; queue != nullptr && !queue->front().stalls; queue = next_before(clock)) {
      const Work work = take_front(*queue);
      try {
        if (machine().fault.empty()) card.history.run(work, card.model.defect);
      } catch (const Fault& fault) {
        machine().fault = fault.what();
      }
    }
  }
  if (queue != nullptr) return cudaErrorNotReady;
  catch_up(machine().host_clock, clock);
  if (is_idle(card_number)) card.history.clear();
  if (card.has_crashed) return fail(kCrash);
  return machine().fault.empty() ? cudaSuccess : fail(machine().fault);
}

cudaError_t finish(int card, const Clock& clock) {
  const cudaError_t status = advance(card, clock);
  if (status != cudaErrorNotReady) return status;
  machine().fault = "the host has blocked on work that never ends";
  return fail(machine().fault);
}

// A stream's clock holds only its own card's streams, which keeps it short.
void follow(cudaStream_t stream, const Clock& clock) {
  for (const auto& [number, other] : machine().streams) {
    if (other->card == stream->card && clock.contains(number)) catch_up(stream->clock, {{number, clock.at(number)}});
  }
}

}  // namespace

cudaError_t enqueue(cudaStream_t stream, Work work) {
  if (stream == nullptr) return fail("work was put on the default stream");
  if (stream->card != machine().current_card) return fail("the stream's card is not the current one");
  if (machine().capture != 0 && !stream->in_capture) return fail("work was put on a stream outside the capture");
  if (machine().card().has_crashed) return fail(kCrash);
  if (machine().plan_only) return cudaSuccess;
  follow(stream, machine().host_clock);
  ++stream->clock[stream->number];
  work.stream = stream->number;
  work.clock = stream->clock;
  stream->queue.push_back(std::move(work));
  return cudaSuccess;
}

cudaError_t finish_all() {
  Clock all;
  for (const auto& [number, stream] : machine().streams) {
    if (stream->card == machine().current_card) catch_up(all, stream->clock);
  }
  return finish(machine().current_card, all);
}

void abort_stalled_work() {
  for (const auto& [number, stream] : machine().streams) {
    if (stream->card == machine().current_card) std::erase_if(stream->queue, [](const Work& w) { return w.stalls; });
  }
}

}  // namespace effnet::simulator

namespace simulator = effnet::simulator;

// ---- Streams

cudaError_t cudaDeviceSynchronize() {
  ++machine().counts.host_waits;
  return simulator::finish_all();
}

cudaError_t cudaStreamCreateWithPriority(cudaStream_t* stream, unsigned /*flags*/, int /*priority*/) {
  static int count = 0;
  *stream = new CUstream_st{.number = ++count, .card = machine().current_card};
  machine().streams[count] = *stream;
  return cudaSuccess;
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  const cudaError_t status = simulator::advance(stream->card, stream->clock);
  machine().streams.erase(stream->number);
  delete stream;
  return status;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  ++machine().counts.host_waits;
  return simulator::finish(stream->card, stream->clock);
}

// ---- Events

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned flags) {
  *event = new CUevent_st{.card = machine().current_card};
  if (flags != cudaEventDisableTiming) (*event)->time = std::make_shared<std::chrono::steady_clock::time_point>();
  return cudaSuccess;
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  delete event;
  return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  if (event->card != stream->card) return fail("an event was recorded on another card's stream");
  *event = {event->card, stream->clock, stream->in_capture ? machine().capture : 0, 0, event->time};
  return cudaSuccess;
}

// Only for events that time.
cudaError_t cudaEventRecordWithFlags(cudaEvent_t event, cudaStream_t stream, unsigned flags) {
  if ((flags == cudaEventRecordExternal) != stream->in_capture) return fail("only a capture takes external events");
  if (!event->time) return fail("the event cannot time");
  const auto take_time = [weak = std::weak_ptr(event->time)](simulator::Footprint& /*footprint*/) {
    if (const auto time = weak.lock()) *time = std::chrono::steady_clock::now();
  };
  return simulator::enqueue(stream, {.call = __func__, .run = take_time});
}

cudaError_t cudaEventElapsedTime(float* ms, cudaEvent_t start, cudaEvent_t end) {
  for (cudaEvent_t event : {start, end}) {
    if (!event->time || event->time->time_since_epoch().count() == 0) return fail("an event has no time yet");
  }
  *ms = std::chrono::duration<float, std::milli>(*end->time - *start->time).count();
  return cudaSuccess;
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned /*flags*/) {
  if (event->capture != machine().capture) return fail("a wait for an event crosses the start or end of a capture");
  stream->in_capture = machine().capture != 0;
  simulator::catch_up(stream->clock, event->clock);
  return cudaSuccess;
}

// A host that only looks now and then finds the card still busy. One that keeps asking is waiting.
cudaError_t cudaEventQuery(cudaEvent_t event) {
  constexpr int kIdleQueries = 100;
  if (event->capture != 0) return fail("the host asked for an event of a capture");
  if (simulator::next_before(event->clock) != nullptr && ++event->queries < kIdleQueries) return cudaErrorNotReady;
  return simulator::advance(event->card, event->clock);
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  if (event->capture != 0) return fail("the host waited for an event of a capture");
  ++machine().counts.host_waits;
  return simulator::finish(event->card, event->clock);
}

// ---- Graphs

namespace {

// While a capture uses the streams, what they held before waits here.
std::map<int, std::pair<Clock, std::deque<Work>>> before_capture;

}  // namespace

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode /*mode*/) {
  for (const auto& [number, each] : machine().streams) {
    before_capture[number] = {each->clock, std::exchange(each->queue, {})};
  }
  machine().capture = static_cast<int>(++machine().counts.captures);
  machine().capture_is_spoiled = false;
  stream->in_capture = true;
  return cudaSuccess;
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) {
  auto works = std::make_shared<std::vector<Work>>();
  while (std::deque<Work>* queue = simulator::next_before(stream->clock))
    works->push_back(simulator::take_front(*queue));
  for (const auto& [number, each] : machine().streams) {
    if (!each->queue.empty()) fail("a side stream was not joined before the end of the capture");
    std::tie(each->clock, each->queue) = std::move(before_capture[number]);
    each->in_capture = false;
  }
  before_capture.clear();
  machine().capture = 0;
  *graph = machine().capture_is_spoiled ? nullptr : new CUgraph_st{works};
  return *graph != nullptr ? cudaSuccess : cudaErrorUnknown;
}

cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t* executable, cudaGraph_t graph,
                                          unsigned long long /*flags*/) {
  *executable = new CUgraphExec_st{*graph};
  return cudaSuccess;
}

// Its pieces can race only with each other. To the rest of the work it is one piece.
cudaError_t cudaGraphLaunch(cudaGraphExec_t executable, cudaStream_t stream) {
  if (machine().capture != 0) return fail("a graph was launched during a capture");
  const auto replay = [works = executable->works, card = stream->card](simulator::Footprint& footprint) {
    simulator::History history(/*of_graph=*/true);
    for (const Work& work : *works) footprint.all.add(history.run(work, machine().cards[card].model.defect));
  };
  const bool stalls = std::any_of(executable->works->begin(), executable->works->end(), std::mem_fn(&Work::stalls));
  return simulator::enqueue(stream, {.call = "a graph", .run = replay, .stalls = stalls});
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
  delete graph;
  return cudaSuccess;
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t executable) {
  delete executable;
  return cudaSuccess;
}
