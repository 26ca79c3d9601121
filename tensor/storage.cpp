#include "effnet/tensor/storage.h"

#include <fmt/core.h>

#include "effnet/kernels/platform/error.h"

namespace effnet {

DeviceContext::DeviceContext(std::string device_name, std::unique_ptr<kernels::Backend> device_backend)
    : name(std::move(device_name)),
      backend(std::move(device_backend)),
      is_host(backend->is_host()),
      allocator(*backend),
      device_random(static_cast<kernels::RandomState*>(backend->allocate(sizeof random))) {
  backend->upload(device_random, &random, sizeof random);
}

void DeviceContext::require_host_access(const char* action) const {
  const Turn turn = take_turn();
  if (trace == nullptr || !trace->capturing) return;
  throw Error(
      fmt::format("cannot {} while a graph is captured: a replay would skip it. Do it outside the step", action));
}

void DeviceContext::publish_random_state(uint64_t key) {
  require_host_access("seed random numbers");
  if (random.key == key && random.offset == draws) return;
  random = {key, draws};
  backend->upload(device_random, &random, sizeof random);
}

Storage::Storage(DeviceContext& context, size_t bytes) : context_(context), bytes_(bytes) {
  const Turn turn(context_.mutex);
  memory_ = context_.allocator.allocate(bytes);
  birth_ = last_write_ = version_ = ++context_.clock;
  if (context_.trace != nullptr) context_.trace->temporaries.push_back(memory_);
}

Storage::Storage(DeviceContext& context, size_t bytes, std::shared_ptr<void> borrowed)
    : context_(context),
      bytes_(bytes),
      memory_{static_cast<char*>(borrowed.get()), bytes},
      borrowed_(std::move(borrowed)) {
  birth_ = last_write_ = version_ = ++context_.clock;
}

Storage::~Storage() {
  if (borrowed_) return;
  const Turn turn(context_.mutex);
  context_.allocator.release(memory_);
}

MemoryTrace::Use* Storage::note_use() {
  const Turn turn = context_.take_turn();
  if (context_.trace == nullptr || birth_ > context_.trace->start) return nullptr;
  return &context_.trace->outside.try_emplace(this, MemoryTrace::Use{weak_from_this()}).first->second;
}

const char* Storage::read() {
  note_use();
  return memory_.begin;
}

char* Storage::write() {
  if (MemoryTrace::Use* use = note_use()) use->written = true;
  last_write_ = version_ = ++context_.clock;
  return memory_.begin;
}

std::shared_ptr<void> Storage::lend() {
  ++loans_;
  return {memory_.begin, [self = shared_from_this()](void* /*memory*/) {
            self->version_ = ++self->context_.clock;
            --self->loans_;
          }};
}

uint64_t Storage::version() { return loans_ > 0 || borrowed_ ? version_ = ++context_.clock : version_.load(); }

uint64_t Storage::assume_version() {
  const uint64_t now = version();
  if (MemoryTrace::Use* use = note_use(); use != nullptr && use->assumed_version == 0) use->assumed_version = now;
  return now;
}

const char* Storage::rounded(DType type) {
  const Turn turn(context_.mutex);
  if (!rounded_) rounded_ = std::make_shared<Storage>(context_, bytes_ / 2);
  // A graph cannot know who will write between its replays, so it always holds one refresh.
  const bool new_to_graph = context_.trace != nullptr && rounded_->version_ <= context_.trace->start;
  if (rounded_type_ != type || rounded_version_ != version() || new_to_graph) {
    const kernels::ConstView exact{read()};
    context_.backend->plain().convert(exact, {rounded_->write(), type}, static_cast<int64_t>(bytes_ / sizeof(float)));
    rounded_type_ = type;
    rounded_version_ = version_;
  }
  return rounded_->read();
}

}  // namespace effnet
