#include "effnet/tensor/trace.h"

#include <utility>

namespace effnet {
namespace {

thread_local Trace* current_trace = nullptr;

}  // namespace

Trace::Trace(Observer observer) : observer_(std::move(observer)), before_(std::exchange(current_trace, this)) {}
Trace::~Trace() { current_trace = before_; }

void Trace::show(const TracedOp& op) {
  if (current_trace == nullptr || !current_trace->observer_) return;
  const Observer& observer = current_trace->observer_;
  const Trace silence(nullptr);
  observer(op);
}

}  // namespace effnet
