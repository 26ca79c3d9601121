// Where tensors live and kernels run. A Device is a cheap handle to a context that lasts as long as the process: a back
// end, its allocator and its random numbers.
//
// Any number of threads may use a device, and read the same tensors, as long as none writes what another uses. On the
// CPU they run side by side. A card has one queue of work and one scratch memory, so there they take turns.
#pragma once

#include <cstddef>
#include <cstdint>
#include <mutex>
#include <string>

namespace effnet {

namespace kernels {
class Backend;
class PlainKernels;
struct Draw;
}  // namespace kernels

struct DeviceContext;

// While a thread holds a device's turn, others that ask for it wait. The holder may ask again.
using Turn = std::unique_lock<std::recursive_mutex>;

struct MemoryUse {
  size_t in_use = 0, peak = 0;  // by tensors
  size_t reserved = 0;          // taken from the system, the back end's scratch memory included
};

// How a device works. Turning any of these off makes a GPU slower, and leaves it less that could go wrong.
struct DeviceMode {
  // The CPU and all plain ops compute in fp32. A card's fused and folded layers store 16 bits.
  // Precision::fp32 rules that out, and leaves in use the fused kernels that can also store fp32.
  enum class Precision : uint8_t { automatic, fp32 };

  bool fuses = true;     // layers use their fused kernels; otherwise their twins run, made of plain ops
  bool graphs = true;    // StepGraphs replays graphs
  bool overlaps = true;  // a kernel may run beside another
  bool checks = true;    // jobs compare a card with the CPU before they rely on it
  Precision precision = Precision::automatic;

  bool operator==(const DeviceMode&) const = default;
};

class Device {
 public:
  static Device cpu();
  // With one of kernels::cpu::instruction_sets() in place of the best. It is a device of its own.
  static Device cpu(const std::string& instruction_set);
  // Throws an Error that says why there is no usable card.
  static Device cuda(int ordinal = 0);
  // The first card if it is usable, and otherwise the CPU. `why_not_cuda` gets the reason.
  static Device best(std::string* why_not_cuda = nullptr);
  // The plain loops that define every kernel: slow, and good for checking and for stepping through in a debugger.
  static Device reference();

  const std::string& name() const;  // "cpu", "cuda:0"
  std::string description() const;
  bool is_host() const;
  bool operator==(const Device&) const = default;

  void synchronize() const;
  MemoryUse memory() const;
  size_t available_bytes() const;
  // Returns unused memory to the system, and starts the peak afresh.
  void release_unused_memory() const;

  // Restarts the random numbers of dropout and stochastic depth.
  void seed(uint64_t seed) const;
  // A fresh stream of random numbers, for a kernel.
  kernels::Draw draw() const;

  // That of this thread's innermost ScopedMode, or else the one that all threads share.
  DeviceMode mode() const;
  void set_mode(const DeviceMode& mode) const;
  bool fuses() const { return mode().fuses; }
  // Whether this is a card that is kept to Precision::fp32.
  bool forbids_rounding() const { return !is_host() && mode().precision == DeviceMode::Precision::fp32; }
  // From now on cuda() refuses this card with this reason, and best() is the CPU.
  void reject(const std::string& reason) const;

  // For a run of calls that no other thread's may come between. Empty on the CPU, whose kernels need no turns.
  Turn take_turn() const;
  // The same on the CPU too, where it keeps other threads from the allocator and the random numbers.
  Turn lock() const;

  // Leave the argument out. It lives until the end of the caller's statement, so that device.kernels().fill(...) holds
  // the turn for just that call. Whoever keeps the reference for longer calls take_turn() first.
  kernels::Backend& backend(Turn&& turn = {}) const;
  kernels::PlainKernels& kernels(Turn&& turn = {}) const;
  DeviceContext& context() const { return *context_; }

 private:
  explicit Device(DeviceContext& context) : context_(&context) {}

  DeviceContext* context_;
};

// Sets Device::mode() for this thread, until the end of the scope.
class ScopedMode {
 public:
  ScopedMode(Device device, const DeviceMode& mode);
  ~ScopedMode();
  ScopedMode(const ScopedMode&) = delete;
  ScopedMode& operator=(const ScopedMode&) = delete;

 private:
  friend class Device;
  // The mode in force on this thread. The caller holds the device's lock.
  static DeviceMode& innermost(Device device);

  Device device_;
  mutable DeviceMode mode_;  // set_mode() may change it
  const ScopedMode* outer_;
};

// The same for Device::fuses() alone.
class Fusion : ScopedMode {
 public:
  Fusion(Device device, bool enabled);
};

}  // namespace effnet
