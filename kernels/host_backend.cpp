#include "effnet/kernels/host_backend.h"

#include "effnet/kernels/error.h"
#include "effnet/kernels/system.h"

namespace effnet::kernels {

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

std::unique_ptr<Graph> HostBackend::capture(const std::function<void()>& /*work*/) {
  throw Error("the CPU has no graphs");
}

}  // namespace effnet::kernels
