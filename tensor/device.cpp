#include "effnet/tensor/device.h"

#include <fmt/core.h>

#include <map>
#include <utility>

#include "effnet/kernels/cpu/backend.h"
#include "effnet/kernels/platform/error.h"
#include "effnet/tensor/storage.h"

namespace effnet {
namespace {

thread_local const ScopedMode* innermost_scope = nullptr;

// Contexts are never destroyed, so that static tensors can outlive main(), and the CUDA runtime shut down by itself.
template <class Open>
DeviceContext& context_named(const std::string& name, const Open& open) {
  static auto& contexts = *new std::map<std::string, DeviceContext>;
  static std::mutex opening;
  const std::lock_guard lock(opening);
  const auto found = contexts.find(name);
  return found != contexts.end() ? found->second : contexts.try_emplace(name, name, open()).first->second;
}

}  // namespace

Device Device::cpu() {
  static DeviceContext& context = context_named("cpu", kernels::open_cpu_backend);
  return Device(context);
}

Device Device::cpu(const std::string& instruction_set) {
  return Device(context_named("cpu:" + instruction_set, [&] { return kernels::cpu::open_backend(instruction_set); }));
}

Device Device::reference() { return Device(context_named("reference", kernels::open_reference_backend)); }

Device Device::cuda(int ordinal) {
  DeviceContext& context =
      context_named(fmt::format("cuda:{}", ordinal), [&] { return kernels::open_cuda_backend(ordinal); });
  const Turn turn(context.mutex);
  if (!context.rejection.empty()) throw CardFault(context.rejection);
  return Device(context);
}

Device Device::best(std::string* why_not_cuda) {
  try {
    return cuda();
  } catch (const Error& error) {
    if (why_not_cuda != nullptr) *why_not_cuda = error.what();
    return cpu();
  }
}

const std::string& Device::name() const { return context_->name; }
std::string Device::description() const { return backend().description(); }
bool Device::is_host() const { return context_->is_host; }

Turn Device::take_turn() const {
  Turn turn = context_->take_turn();
  if (turn) context_->backend->allow_overlap(mode().overlaps);  // the thread before may have had another mode
  return turn;
}

Turn Device::lock() const { return Turn(context_->mutex); }

kernels::Backend& Device::backend(Turn&& turn) const {
  turn = take_turn();
  return *context_->backend;
}

kernels::PlainKernels& Device::kernels(Turn&& turn) const { return backend(std::move(turn)).plain(); }

DeviceMode Device::mode() const {
  const Turn turn = lock();
  return ScopedMode::innermost(*this);
}

void Device::set_mode(const DeviceMode& mode) const {
  const Turn turn = lock();
  ScopedMode::innermost(*this) = mode;
  backend().allow_overlap(mode.overlaps);
}

void Device::reject(const std::string& reason) const {
  const Turn turn = lock();
  context_->rejection = reason;
}

void Device::synchronize() const {
  context_->require_host_access("wait for the device");
  backend().synchronize();
}

MemoryUse Device::memory() const {
  const Turn turn = lock();
  const Allocator& allocator = context_->allocator;
  return {allocator.in_use(), allocator.peak(), allocator.reserved() + backend().scratch_bytes()};
}

size_t Device::available_bytes() const {
  const Turn turn = lock();
  return backend().available_bytes() + context_->allocator.reserved() - context_->allocator.in_use();
}

void Device::release_unused_memory() const {
  const Turn turn = lock();
  synchronize();
  context_->allocator.release_unused_segments();
  context_->allocator.reset_peak();
}

void Device::seed(uint64_t seed) const {
  const Turn turn = lock();
  context_->draws = 0;
  context_->publish_random_state(kernels::random_bits(1, seed));
}

kernels::Draw Device::draw() const {
  const Turn turn = lock();
  return {context_->device_random, context_->draws++ - context_->random.offset};
}

ScopedMode::ScopedMode(Device device, const DeviceMode& mode)
    : device_(device), mode_(mode), outer_(std::exchange(innermost_scope, this)) {}

ScopedMode::~ScopedMode() { innermost_scope = outer_; }

DeviceMode& ScopedMode::innermost(Device device) {
  for (const ScopedMode* scope = innermost_scope; scope != nullptr; scope = scope->outer_) {
    if (scope->device_ == device) return scope->mode_;
  }
  return device.context().mode;
}

Fusion::Fusion(Device device, bool enabled) : ScopedMode(device, device.mode()) {
  DeviceMode mode = device.mode();
  mode.fuses = enabled;
  device.set_mode(mode);
}

}  // namespace effnet
