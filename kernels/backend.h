// The one interface that the reference, the CPU and CUDA implement: memory, graphs and three families of kernels.
//
//   plain    one operation each, in fp32 (plain.h)
//   fused    the passes of an MBConv block in training (fused.h)
//   folded   whole layers for inference, with batch norm folded into the weights (folded.h)
//
// Calls take effect in the order they were made, but may return before they have run. One thread at a time calls a
// card's back end, or allocates from any; on the host, kernels may run on several threads at once. The same call on the
// same hardware gives the same bits: no kernel uses floating-point atomics.
#pragma once

#include <functional>
#include <memory>
#include <string>

#include "effnet/kernels/folded.h"
#include "effnet/kernels/fused.h"
#include "effnet/kernels/plain.h"

namespace effnet::kernels {

// Calls that were recorded, with their arguments.
class Graph {
 public:
  virtual ~Graph() = default;
  virtual void replay() = 0;
};

// A point between two calls, for timing. In a graph it is passed again at each replay.
class Mark {
 public:
  virtual ~Mark() = default;
  // `earlier` is the same back end's. Call synchronize() first.
  virtual double seconds_since(const Mark& earlier) const = 0;
};

class Backend {
 public:
  virtual ~Backend() = default;

  // For people: "NVIDIA H100 80GB HBM3 (sm_90)".
  virtual std::string description() const = 0;
  // What tells this very card and its driver from others of the same description.
  virtual std::string identity() const { return {}; }
  // Whether the host can read this back end's memory. If so, calls have also finished when they return.
  virtual bool is_host() const = 0;

  // Slow; tensors go through an allocator. Throws OutOfMemory. Also works during capture().
  virtual void* allocate(size_t bytes) = 0;
  virtual void release(void* memory) noexcept = 0;
  virtual size_t available_bytes() const = 0;
  // What the back end holds for itself, between and inside kernels.
  virtual size_t scratch_bytes() const = 0;
  // The last cache before memory: a card's L2, or the processor's L3.
  virtual size_t cache_bytes() const = 0;

  // These four take any alignment. `from` may be reused as soon as upload() returns; download() waits.
  virtual void upload(void* to, const void* from, size_t bytes) = 0;
  virtual void download(void* to, const void* from, size_t bytes) = 0;
  virtual void copy(void* to, const void* from, size_t bytes) = 0;
  virtual void zero(void* to, size_t bytes) = 0;
  virtual void synchronize() = 0;
  // A mark must outlive any graph that has recorded it.
  virtual std::unique_ptr<Mark> mark() = 0;

  // Whether a card may run a kernel beside another, as it does by default. The results have the same bits either way.
  virtual void allow_overlap(bool /*allowed*/) {}

  virtual bool has_graphs() const = 0;
  // Records the calls that `work` makes, without running them. `work` has run before with the same shapes, and does
  // not upload, download or synchronize. If it throws, the back end stays usable. The scratch memory that a graph
  // uses stays valid for as long as the back end lives.
  virtual std::unique_ptr<Graph> capture(const std::function<void()>& work) = 0;

  virtual PlainKernels& plain() = 0;
  // Null on a card that is too old for them.
  virtual FusedKernels* fused() = 0;
  virtual FoldedKernels* folded() = 0;
};

// Plain loops on one thread: the definition of every kernel, and the oracle of the tests.
std::unique_ptr<Backend> open_reference_backend();
// Highway and oneTBB.
std::unique_ptr<Backend> open_cpu_backend();
// Throws an Error that says why there is no usable card.
std::unique_ptr<Backend> open_cuda_backend(int ordinal);

}  // namespace effnet::kernels
