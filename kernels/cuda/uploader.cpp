#include "effnet/kernels/cuda/uploader.h"

#include <algorithm>
#include <cstring>

#include "effnet/kernels/view.h"

namespace effnet::kernels::cuda {
namespace {

constexpr size_t kSegmentBytes = 4 << 20, kMaxSegments = 32;

void* allocate_segment() {
  void* memory = nullptr;
  check(cudaMallocHost(&memory, kSegmentBytes), "pin host memory");
  return memory;
}

}  // namespace

Uploader::Segment::Segment() : memory(allocate_segment(), cudaFreeHost) {}

Uploader::~Uploader() { gpu_.wait_quietly(); }

void Uploader::start_segment() {
  if (!ring_.empty()) ring_.back().read.record(gpu_.stream);
  if (ring_.size() == kMaxSegments) {
    gpu_.before_waiting();
    ring_.front().read.wait();
  }
  if (!ring_.empty() && ring_.front().read.has_passed()) {
    ring_.splice(ring_.end(), ring_, ring_.begin());
  } else {
    ring_.emplace_back();
  }
  room_ = kSegmentBytes;
}

void Uploader::upload(void* to, const void* from, size_t bytes) {
  gpu_.refuse_in_capture("upload");
  cudaStream_t stream = gpu_.stream.for_other_work();
  for (size_t done = 0; done < bytes;) {
    if (room_ == 0) start_segment();
    const size_t piece = std::min(bytes - done, room_);
    void* staged = static_cast<std::byte*>(ring_.back().memory.get()) + (kSegmentBytes - room_);
    std::memcpy(staged, static_cast<const std::byte*>(from) + done, piece);
    check(cudaMemcpyAsync(static_cast<std::byte*>(to) + done, staged, piece, cudaMemcpyHostToDevice, stream), "upload");
    room_ -= round_up(piece, kAlignment);
    done += piece;
  }
}

}  // namespace effnet::kernels::cuda
