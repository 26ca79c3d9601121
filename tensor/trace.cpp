#include "effnet/tensor/trace.h"

#include <utility>

#ifdef EFFNET_NVTX
#include <nvtx3/nvToolsExt.h>
#endif

namespace effnet {
namespace {

thread_local const Watch* innermost_watch = nullptr;
thread_local Section::Layer current_layer;

}  // namespace

Watch::Watch(OnModule on_module) : Watch(nullptr) { on_module_ = std::move(on_module); }
Watch::Watch(OnOp on_op) : Watch(nullptr) { on_op_ = std::move(on_op); }
Watch::Watch(std::nullptr_t) : outer_(std::exchange(innermost_watch, this)) {}
Watch::~Watch() { innermost_watch = outer_; }

template <class Listener, class... Event>
void Watch::tell(Listener Watch::*listener, Event&... event) {
  const Watch* watch = innermost_watch;
  while (watch != nullptr && !(watch->*listener)) watch = watch->on_module_ || watch->on_op_ ? watch->outer_ : nullptr;
  if (watch == nullptr) return;
  const Watch nobody(nullptr);
  (watch->*listener)(event...);
}

void Watch::announce(Module& module, const Tensor& input, const Tensor& output) {
  tell(&Watch::on_module_, module, input, output);
}
void Watch::announce(const TracedOp& op) { tell(&Watch::on_op_, op); }

Section::Section(const std::string& name, Pass pass)
    : is_open_(!name.empty()), is_outermost_(is_open_ && current_layer.name.empty()) {
  if (is_outermost_) current_layer = {name, pass};
#ifdef EFFNET_NVTX
  if (is_open_) nvtxRangePushA(pass == Pass::backward ? (name + " backward").c_str() : name.c_str());
#endif
}

Section::~Section() {
#ifdef EFFNET_NVTX
  if (is_open_) nvtxRangePop();
#endif
  if (is_outermost_) current_layer = {};
}

const Section::Layer& Section::layer() { return current_layer; }

}  // namespace effnet
