// One card as the kernels' host code sees it: its limits, two streams, memory, and the one way to launch a kernel.
#pragma once

#include <cuda_runtime.h>

#include <cstddef>
#include <cstdint>
#include <map>
#include <string>
#include <tuple>
#include <unordered_set>
#include <vector>

#include "effnet/kernels/view.h"

namespace effnet::kernels::cuda {

// Throws OutOfMemory or an Error that names the action, such as "launch a kernel".
void check(cudaError_t status, const char* action);

struct Card {
  std::string name;
  int capability = 0;  // 80 for sm_80
  // What the code that runs on this card was compiled for. PTX for an older card runs on a newer one, but without the
  // newer instructions, so this decides what may be used.
  int architecture = 0;
  int multiprocessors = 0;
  int shared_bytes = 0;  // the most that one block may use
  int l2_bytes = 0;
  int driver = 0;        // the newest CUDA that the driver supports: 12030 for 12.3
  std::string identity;  // of this very card, and its driver

  // What kIsTuring is in that code, and the type that real16 is there; see types.cuh.
  bool is_turing() const { return architecture < 80; }
  DType training_type() const { return is_turing() ? DType::f16 : DType::bf16; }
};

// Makes the card the current one. Throws an Error that says why it cannot be used.
Card open_card(int ordinal);
// What the current card's code of this kernel was compiled for; 0 if the build has none that it can run.
int compiled_architecture(const void* kernel);

class Gpu;

// A queue of work on the card.
class Stream {
 public:
  enum class Priority : uint8_t { high, low };

  Stream(Gpu& gpu, Priority priority);
  ~Stream();
  Stream(const Stream&) = delete;
  Stream& operator=(const Stream&) = delete;

  // Every kernel is launched here. It must call begin_dependent_work(); see hardware.cuh.
  template <class... Parameters, class... Arguments>
  void launch(void (*kernel)(Parameters...), dim3 grid, dim3 threads, int shared_bytes, const Arguments&... arguments) {
    cudaLaunchAttribute overlap{};
    cudaLaunchConfig_t config{grid, threads, static_cast<size_t>(shared_bytes), stream_, &overlap, 0};
    prepare(reinterpret_cast<const void*>(kernel), config);
    check(cudaLaunchKernelEx(&config, kernel, arguments...), "launch a kernel");
  }

  // For work that does not go through launch(), such as a copy or a cuBLAS call. The next kernel will not overlap it.
  cudaStream_t for_other_work();

 private:
  friend class Event;
  void prepare(const void* kernel, cudaLaunchConfig_t& config);

  Gpu& gpu_;
  cudaStream_t stream_ = nullptr;
  Priority priority_;
  bool follows_kernel_ = false;
};

// A point in one stream for which another, or the host, can wait. In a captured graph it becomes an edge, so an event
// that was recorded on one side of a capture's start or end must not be waited for on the other.
class Event {
 public:
  Event();
  ~Event();
  Event(const Event&) = delete;
  Event& operator=(const Event&) = delete;

  void record(Stream& stream);
  // What `stream` is given from now on waits for the recorded point.
  void hold_back(Stream& stream) const;
  bool has_passed() const;
  void wait() const;

 private:
  cudaEvent_t event_ = nullptr;
};

// Memory that the back end holds for itself.
class DeviceMemory {
 public:
  DeviceMemory() = default;
  DeviceMemory(Gpu& gpu, size_t bytes);
  DeviceMemory(DeviceMemory&& other) noexcept { swap(other); }
  DeviceMemory& operator=(DeviceMemory&& other) noexcept {
    swap(other);
    return *this;
  }
  ~DeviceMemory();

  template <class T>
  T* as() const {
    return static_cast<T*>(data_);
  }
  size_t bytes() const { return bytes_; }

 private:
  void swap(DeviceMemory& other) noexcept;

  Gpu* gpu_ = nullptr;
  void* data_ = nullptr;
  size_t bytes_ = 0;
};

// Holds a layer's packed weights. They are packed anew whenever they have changed, and cudaFree() waits for the card.
// So a shelf leaves its arrays to the card's spares, where the next one finds them.
class Shelf {
 public:
  explicit Shelf(Gpu& gpu) : gpu_(gpu) {}
  ~Shelf();
  Shelf(const Shelf&) = delete;
  Shelf& operator=(const Shelf&) = delete;

  Gpu& gpu() const { return gpu_; }

  // Of any content, which earlier work on the main stream may still be reading.
  template <class T>
  T* take(size_t count) {
    return static_cast<T*>(take_bytes(count * sizeof(T)));
  }

 private:
  void* take_bytes(size_t bytes);

  Gpu& gpu_;
  std::vector<DeviceMemory> arrays_;
};

// Memory for what kernels pass to each other within a call. It grows to the most that was ever taken between two
// resets. A buffer that it outgrows is kept for good if a graph may use it.
class Scratch {
 public:
  explicit Scratch(Gpu& gpu) : gpu_(gpu) {}

  // Takes everything back. Work that is launched later may overwrite it.
  Scratch& reset();
  // Of any content, at a multiple of 256 bytes, and valid until reset().
  template <class T>
  T* take(size_t count) {
    return static_cast<T*>(take_bytes(count * sizeof(T)));
  }

 private:
  void* take_bytes(size_t bytes);

  Gpu& gpu_;
  DeviceMemory buffer_;
  size_t used_ = 0;
  bool in_graph_ = false;
  std::vector<DeviceMemory> outgrown_, kept_;
};

// Work that waits for other cards may never end. While there is such work, the host blocks only after a watchdog has
// seen it end.
class Watchdog {
 public:
  virtual ~Watchdog() = default;
  // Both throw an Error if the work has failed or is overdue.
  virtual void wait_for_work() = 0;
  // Keeps the host so close behind the card that no launch blocks on a full queue.
  virtual void after_replay() = 0;
};

class Gpu {
  // Declared first, as the members below use them until they are destroyed.
  int ordinal_;
  Card card_;
  bool capturing_ = false;
  size_t held_bytes_ = 0;
  std::vector<void*> released_in_capture_;

 public:
  explicit Gpu(int ordinal);

  // Blocks of the main stream start before those of the side stream, whose kernels never overlap each other.
  Stream stream, side;
  // For work on the main stream. Each call to the back end may reset it.
  Scratch scratch;

  // Without it kernels run strictly one after another: none starts early, and the side stream stays idle.
  bool overlaps = true;
  Watchdog* watchdog = nullptr;

  const Card& card() const { return card_; }

  template <class Kernel, class... Arguments>
  void launch(Kernel kernel, dim3 grid, dim3 threads, int shared_bytes, const Arguments&... arguments) {
    stream.launch(kernel, grid, threads, shared_bytes, arguments...);
  }

  // How many blocks of the kernel one multiprocessor runs at once. 0 if not even one fits.
  template <class... Parameters>
  int resident_blocks(void (*kernel)(Parameters...), int threads, int shared_bytes) {
    return resident_blocks(reinterpret_cast<const void*>(kernel), threads, shared_bytes);
  }

  // Tests set this to reach every variant of a kernel. A planner that has several takes the one with this number,
  // modulo the number that fit the shape, instead of the fastest. Negative for the fastest.
  int forced_variant = -1;

  void* allocate(size_t bytes);
  void release(void* memory) noexcept;
  size_t held_bytes() const { return held_bytes_; }

  // Between these two, work is recorded and not run. The caller owns the graph.
  void begin_capture();
  cudaGraph_t end_capture();
  bool is_capturing() const { return capturing_; }
  // Throws during a capture, for an action that a graph cannot hold.
  void refuse_in_capture(const char* action) const;

  // Comes before any call that may block until the card has done its work.
  void before_waiting() const;
  // For destructors: waits for all work, or returns false if that is stuck. A kernel's failure is left for the next
  // call that can throw.
  bool wait_quietly() const noexcept;

  // The runtime keeps a current card for each thread.
  void make_current() const;

 private:
  friend class Stream;
  friend class DeviceMemory;
  friend class Shelf;
  bool kernels_start_early() const;
  int resident_blocks(const void* kernel, int threads, int shared_bytes);
  void allow_all_shared_memory(const void* kernel);

  std::unordered_set<const void*> allowed_;
  std::map<std::tuple<const void*, int, int>, int> resident_;
  std::multimap<size_t, DeviceMemory> spares_;  // by their size; given up when the card is full
};

}  // namespace effnet::kernels::cuda
