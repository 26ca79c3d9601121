#include "effnet/kernels/host_backend.h"

#include <chrono>

#include "effnet/kernels/platform/error.h"
#include "effnet/kernels/platform/system.h"

namespace effnet::kernels {
namespace {

struct HostMark final : Mark {
  std::chrono::steady_clock::time_point time = std::chrono::steady_clock::now();

  double seconds_since(const Mark& earlier) const override {
    return std::chrono::duration<double>(time - dynamic_cast<const HostMark&>(earlier).time).count();
  }
};

}  // namespace

// Linux grants more than it has and kills the process that touches it, so the limit is checked here.
void* HostBackend::allocate(size_t bytes) {
  constexpr size_t kWorthChecking = size_t{1} << 20;
  void* memory = bytes < kWorthChecking || bytes <= available_memory() ? allocate_pages(bytes) : nullptr;
  if (memory == nullptr) throw OutOfMemory("out of memory: " + std::to_string(bytes >> 20) + " MiB more were needed");
  sizes_[memory] = bytes;
  return memory;
}

void HostBackend::release(void* memory) noexcept {
  if (const auto entry = sizes_.extract(memory)) release_pages(memory, entry.mapped());
}

size_t HostBackend::available_bytes() const { return available_memory(); }
size_t HostBackend::cache_bytes() const { return last_level_cache_bytes(); }

std::unique_ptr<Mark> HostBackend::mark() { return std::make_unique<HostMark>(); }

std::unique_ptr<Graph> HostBackend::capture(const std::function<void()>& /*work*/) {
  throw Error("the CPU has no graphs");
}

}  // namespace effnet::kernels
