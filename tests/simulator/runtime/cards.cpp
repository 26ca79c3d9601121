// The cards, and their memory calls.
#include <cstdio>
#include <cstring>
#include <utility>

#include "effnet/tests/simulator/runtime/machine.h"
#include "effnet/tests/simulator/runtime/memory.h"

namespace effnet::simulator {
namespace {

bool is_pinned(const void* address) {
  const auto after = machine().pinned_memory.upper_bound(static_cast<const std::byte*>(address));
  return after != machine().pinned_memory.begin() && address < std::prev(after)->first + std::prev(after)->second;
}

}  // namespace

Machine& machine() {
  static Machine& instance = *new Machine;  // devices outlive every destructor
  return instance;
}

cudaError_t fail(const std::string& what) {
  machine().error = what;
  machine().capture_is_spoiled = true;
  return cudaErrorUnknown;
}

int add_card(const CardModel& model) {
  machine().cards.push_back({model});
  return static_cast<int>(machine().cards.size()) - 1;
}

void set_defect(int card, Defect defect) { machine().cards.at(card).model.defect = defect; }

int set_driver_version(int version) { return std::exchange(machine().driver_version, version); }

PlanOnly::PlanOnly() {
  finish_all();
  machine().plan_only = true;
}
PlanOnly::~PlanOnly() { machine().plan_only = false; }

}  // namespace effnet::simulator

using namespace effnet::simulator;

const char* cudaGetErrorString(cudaError_t status) {
  return status == cudaErrorUnknown ? machine().error.c_str() : "the simulated card refused";
}

cudaError_t cudaGetLastError() { return std::exchange(machine().fault, {}).empty() ? cudaSuccess : cudaErrorUnknown; }

cudaError_t cudaDriverGetVersion(int* version) {
  *version = machine().driver_version;
  return cudaSuccess;
}

cudaError_t cudaGetDeviceCount(int* count) {
  *count = static_cast<int>(machine().cards.size());
  // A runtime works with any driver of its major version.
  return machine().driver_version / 1000 < CUDART_VERSION / 1000 ? cudaErrorInsufficientDriver : cudaSuccess;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int ordinal) {
  const CardModel& card = machine().cards.at(ordinal).model;
  *properties = {};
  std::snprintf(properties->name, sizeof(properties->name), "simulated %s", card.name);
  // A card with a defect is another card.
  const size_t serial = std::hash<std::string_view>()(card.defect.kernel) + static_cast<int>(card.defect.kind);
  std::snprintf(properties->uuid.bytes, sizeof(properties->uuid.bytes), "%x/%zx", ordinal,
                serial >> 32 ^ (serial & 0xffffffff));
  properties->major = card.capability / 10;
  properties->minor = card.capability % 10;
  properties->multiProcessorCount = card.multiprocessors;
  properties->l2CacheSize = card.l2_kilobytes << 10;
  properties->sharedMemPerBlockOptin = card.shared_kilobytes << 10;
  return cudaSuccess;
}

cudaError_t cudaSetDevice(int ordinal) {
  machine().current_card = ordinal;
  return cudaSuccess;
}

cudaError_t cudaDeviceGetStreamPriorityRange(int* lowest, int* highest) {
  *lowest = 0;
  *highest = -5;
  return cudaSuccess;
}

cudaError_t cudaMemGetInfo(size_t* free, size_t* total) {
  *total = machine().card().model.memory_bytes;
  *free = *total - memory().bytes_in_use(machine().current_card);
  return cudaSuccess;
}

cudaError_t cudaMalloc(void** address, size_t bytes) {
  size_t free = 0, total = 0;
  cudaMemGetInfo(&free, &total);
  *address = bytes <= free ? memory().allocate(bytes, machine().current_card, !machine().plan_only) : nullptr;
  ++machine().counts.allocations;
  return *address != nullptr ? cudaSuccess : cudaErrorMemoryAllocation;
}

cudaError_t cudaFree(void* address) {
  if (machine().capture != 0) return fail("memory was freed during a capture");
  return address == nullptr || memory().release(address) ? cudaSuccess : fail("what was freed is no allocation");
}

cudaError_t cudaMallocHost(void** address, size_t bytes) {
  auto* const pages = new std::byte[bytes];
  machine().pinned_memory[pages] = bytes;
  *address = pages;
  ++machine().counts.allocations;
  return cudaSuccess;
}

cudaError_t cudaFreeHost(void* address) {
  machine().pinned_memory.erase(static_cast<std::byte*>(address));
  delete[] static_cast<std::byte*>(address);
  return cudaSuccess;
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind kind, cudaStream_t stream) {
  if (memory().holds(to, bytes) != (kind != cudaMemcpyDeviceToHost) ||
      memory().holds(from, bytes) != (kind != cudaMemcpyHostToDevice)) {
    return fail("a copy leaves its allocation, or goes the wrong way");
  }
  if (kind == cudaMemcpyHostToDevice && !is_pinned(from)) {
    return fail("an upload from memory that is not pinned may wait for the card");
  }
  ++machine().counts.copies;
  if (kind == cudaMemcpyHostToDevice) machine().counts.uploaded_bytes += bytes;
  if (kind == cudaMemcpyDeviceToHost && machine().plan_only) std::memset(to, 0, bytes);
  const auto copy = [=](Footprint& footprint) {
    std::memcpy(to, from, bytes);
    if (kind != cudaMemcpyHostToDevice) footprint.all.read.add(from, bytes);
    if (kind != cudaMemcpyDeviceToHost) footprint.all.written.add(to, bytes);
  };
  return enqueue(stream, {Work::Kind::copy, __func__, copy});
}

cudaError_t cudaMemsetAsync(void* to, int byte, size_t bytes, cudaStream_t stream) {
  if (!memory().holds(to, bytes)) return fail("a memset leaves its allocation");
  ++machine().counts.copies;
  const auto set = [=](Footprint& footprint) { footprint.all.written.add(std::memset(to, byte, bytes), bytes); };
  return enqueue(stream, {Work::Kind::copy, __func__, set});
}
