// Copies to the card without waiting for it.
//
// The card can read only pinned memory by itself, so the bytes first go into a ring of pinned segments. The host waits
// only when it is a whole ring, 128 MiB, ahead of the card.
#pragma once

#include <list>
#include <memory>

#include "effnet/kernels/cuda/gpu.h"

namespace effnet::kernels::cuda {

class Uploader {
 public:
  explicit Uploader(Gpu& gpu) : gpu_(gpu) {}
  ~Uploader();
  Uploader(const Uploader&) = delete;
  Uploader& operator=(const Uploader&) = delete;

  // In order with the main stream. `from` may be reused at once.
  void upload(void* to, const void* from, size_t bytes);

 private:
  struct Segment {
    Segment();
    std::unique_ptr<void, cudaError_t (*)(void*)> memory;
    Event read;
  };

  void start_segment();

  Gpu& gpu_;
  std::list<Segment> ring_;  // the oldest first
  size_t room_ = 0;          // in the newest
};

}  // namespace effnet::kernels::cuda
