#include "effnet/kernels/cuda/gpu.h"

#include <algorithm>
#include <utility>

#include "effnet/kernels/platform/error.h"
#include "effnet/kernels/view.h"

namespace effnet::kernels::cuda {

void check(cudaError_t status, const char* action) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // or a later, unrelated call would report it again
  const std::string message = std::string("CUDA could not ") + action + ": " + cudaGetErrorString(status);
  if (status == cudaErrorMemoryAllocation) throw OutOfMemory(message);
  throw Error(message);
}

// ---- Streams and events

Stream::Stream(Gpu& gpu, Priority priority) : gpu_(gpu), priority_(priority) {
  int lowest = 0, highest = 0;
  check(cudaDeviceGetStreamPriorityRange(&lowest, &highest), "create a stream");
  check(cudaStreamCreateWithPriority(&stream_, cudaStreamNonBlocking, priority == Priority::high ? highest : lowest),
        "create a stream");
}

Stream::~Stream() { cudaStreamDestroy(stream_); }

cudaStream_t Stream::for_other_work() {
  gpu_.make_current();
  follows_kernel_ = false;
  return stream_;
}

void Stream::prepare(const void* kernel, cudaLaunchConfig_t& config) {
  constexpr size_t kWithoutAsking = 48 << 10;
  gpu_.make_current();
  if (config.dynamicSmemBytes > kWithoutAsking) gpu_.allow_all_shared_memory(kernel);
  if (std::exchange(follows_kernel_, true) && priority_ == Priority::high && gpu_.kernels_start_early()) {
    config.attrs->id = cudaLaunchAttributeProgrammaticStreamSerialization;
    config.attrs->val.programmaticStreamSerializationAllowed = 1;
    config.numAttrs = 1;
  }
}

Event::Event() { check(cudaEventCreateWithFlags(&event_, cudaEventDisableTiming), "create an event"); }
Event::~Event() { cudaEventDestroy(event_); }

void Event::record(Stream& stream) { check(cudaEventRecord(event_, stream.stream_), "record an event"); }
void Event::hold_back(Stream& stream) const { check(cudaStreamWaitEvent(stream.stream_, event_, 0), "join streams"); }
void Event::wait() const { check(cudaEventSynchronize(event_), "finish its work"); }

bool Event::has_passed() const {
  const cudaError_t status = cudaEventQuery(event_);
  if (status != cudaErrorNotReady) check(status, "finish its work");
  return status == cudaSuccess;
}

// ---- Memory

DeviceMemory::DeviceMemory(Gpu& gpu, size_t bytes) : gpu_(&gpu), data_(gpu.allocate(bytes)), bytes_(bytes) {
  gpu.held_bytes_ += bytes;
}

DeviceMemory::~DeviceMemory() {
  if (gpu_ == nullptr) return;
  gpu_->release(data_);
  gpu_->held_bytes_ -= bytes_;
}

void DeviceMemory::swap(DeviceMemory& other) noexcept {
  std::swap(gpu_, other.gpu_);
  std::swap(data_, other.data_);
  std::swap(bytes_, other.bytes_);
}

Shelf::~Shelf() {
  for (DeviceMemory& array : arrays_) {
    const size_t bytes = array.bytes();
    gpu_.spares_.emplace(bytes, std::move(array));
  }
}

void* Shelf::take_bytes(size_t bytes) {
  gpu_.refuse_in_capture("pack weights");
  auto spare = gpu_.spares_.extract(bytes);
  return arrays_.emplace_back(spare ? std::move(spare.mapped()) : DeviceMemory(gpu_, bytes)).as<void>();
}

Scratch& Scratch::reset() {
  outgrown_.clear();
  used_ = 0;
  return *this;
}

void* Scratch::take_bytes(size_t bytes) {
  const size_t start = round_up<size_t>(used_, 256), end = start + bytes;
  if (end > buffer_.bytes()) {
    // The new buffer leaves room for the pieces that stay in the old one, so that next time they all fit. Once graphs
    // keep old buffers alive, growing by at least a quarter bounds their sum.
    DeviceMemory larger(gpu_, kept_.empty() && !in_graph_ ? end : std::max(end, buffer_.bytes() + buffer_.bytes() / 4));
    (in_graph_ ? kept_ : outgrown_).push_back(std::exchange(buffer_, std::move(larger)));
    in_graph_ = false;
  }
  in_graph_ |= gpu_.is_capturing();
  used_ = end;
  return buffer_.as<std::byte>() + start;
}

// ---- The card

Gpu::Gpu(int ordinal)
    : ordinal_(ordinal),
      card_(open_card(ordinal)),
      stream(*this, Stream::Priority::high),
      side(*this, Stream::Priority::low),
      scratch(*this) {}

void Gpu::make_current() const { check(cudaSetDevice(ordinal_), "select the card"); }

// Graphs have had edges for such launches since CUDA 12.3.
bool Gpu::kernels_start_early() const {
  return overlaps && card_.architecture >= 90 && (!capturing_ || std::min(card_.driver, CUDART_VERSION) >= 12030);
}

void* Gpu::allocate(size_t bytes) {
  make_current();
  before_waiting();
  void* memory = nullptr;
  const cudaError_t status = cudaMalloc(&memory, bytes);
  if (status == cudaErrorMemoryAllocation) {
    cudaGetLastError();
    if (!std::exchange(spares_, {}).empty()) return allocate(bytes);
    throw OutOfMemory("the " + card_.name + " has no room for another " +
                      std::to_string(ceil_div(bytes, size_t{1} << 20)) +
                      " MiB. Use a smaller batch, image size or model");
  }
  check(status, "allocate memory");
  return memory;
}

// Queued work may still use the memory, and waiting for it would spoil a capture.
void Gpu::release(void* memory) noexcept {
  if (capturing_) {
    released_in_capture_.push_back(memory);
    return;
  }
  if (wait_quietly()) cudaFree(memory);
}

void Gpu::before_waiting() const {
  if (watchdog != nullptr && !capturing_) watchdog->wait_for_work();
}

bool Gpu::wait_quietly() const noexcept {
  cudaSetDevice(ordinal_);
  try {
    before_waiting();
  } catch (const Error&) {
    return false;
  }
  cudaDeviceSynchronize();
  return true;
}

void Gpu::refuse_in_capture(const char* action) const {
  if (capturing_) throw Error(std::string("cannot ") + action + " while a graph is captured. Do that before or after");
}

// The relaxed mode lets this thread allocate, and leaves other threads alone.
void Gpu::begin_capture() {
  check(cudaStreamBeginCapture(stream.for_other_work(), cudaStreamCaptureModeRelaxed), "start a capture");
  capturing_ = true;
}

cudaGraph_t Gpu::end_capture() {
  capturing_ = false;
  cudaGraph_t graph = nullptr;
  const cudaError_t status = cudaStreamEndCapture(stream.for_other_work(), &graph);
  for (void* memory : std::exchange(released_in_capture_, {})) release(memory);
  check(status, "capture a graph");
  return graph;
}

void Gpu::allow_all_shared_memory(const void* kernel) {
  if (allowed_.contains(kernel)) return;
  check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, card_.shared_bytes),
        "give a kernel shared memory");
  allowed_.insert(kernel);
}

int Gpu::resident_blocks(const void* kernel, int threads, int shared_bytes) {
  if (shared_bytes > card_.shared_bytes) return 0;
  const std::tuple key(kernel, threads, shared_bytes);
  if (const auto known = resident_.find(key); known != resident_.end()) return known->second;
  make_current();
  allow_all_shared_memory(kernel);
  int blocks = 0;
  check(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&blocks, kernel, threads, shared_bytes), "plan a kernel");
  return resident_[key] = blocks;
}

}  // namespace effnet::kernels::cuda
