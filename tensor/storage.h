// Inside a device and a tensor: the device's context, and the memory that tensors share. Only tensor/ needs these.
#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "effnet/tensor/allocator.h"
#include "effnet/tensor/device.h"

namespace effnet {

class Storage;

// What a piece of work did with memory. It tells a captured graph when it may be replayed: see graph.h.
struct MemoryTrace {
  struct Use {
    std::weak_ptr<Storage> storage;
    bool written = false;
    uint64_t assumed_version = 0;  // if not 0, the work used a copy that is right only for this version
  };

  bool capturing = false;
  uint64_t start = 0;                     // on the device's clock
  std::map<const Storage*, Use> outside;  // storage that is older than the work
  std::vector<MemoryRange> temporaries;   // memory that the work took for itself
};

struct DeviceContext {
  DeviceContext(std::string device_name, std::unique_ptr<kernels::Backend> device_backend);

  Turn take_turn() const { return is_host ? Turn() : Turn(mutex); }
  // Throws while a graph is being captured, since the host takes no part in a replay.
  void require_host_access(const char* action) const;
  // Tells the device the key, and how many draws have been made, unless it knows. The next draw has index 0.
  void publish_random_state(uint64_t key);

  std::string name;
  std::unique_ptr<kernels::Backend> backend;
  bool is_host;
  std::atomic<uint64_t> clock = 0;     // ticks when storage is made or written
  std::atomic<uint64_t> bindings = 0;  // counts the times that a tensor has moved to other storage

  mutable std::recursive_mutex mutex;  // guards all that follows, and a card's back end
  Allocator allocator;
  DeviceMode mode;
  std::string rejection;  // why it must not be used; empty if it may

  MemoryTrace* trace = nullptr;  // only on a card, and only while the traced thread holds the turn

  kernels::RandomState random;  // as the device has it
  kernels::RandomState* device_random;
  uint64_t draws = 0;
};

class Storage : public std::enable_shared_from_this<Storage> {
 public:
  Storage(DeviceContext& context, size_t bytes);
  // Memory that is another's, and stays valid while the pointer lives.
  Storage(DeviceContext& context, size_t bytes, std::shared_ptr<void> borrowed);
  ~Storage();
  Storage(const Storage&) = delete;
  Storage& operator=(const Storage&) = delete;

  const char* read();
  char* write();
  // All of the storage, taken as fp32, in a 16-bit type.
  const char* rounded(DType type);

  // For code outside effnet, which may write at any time until it lets go of the pointer.
  std::shared_ptr<void> lend();

  // The device's clock at the last write().
  uint64_t last_write() const { return last_write_; }
  // Changes whenever the values may have: so at every call, while they are lent or borrowed.
  uint64_t version();
  // The same, for one who keeps a copy made from the values.
  uint64_t assume_version();

 private:
  MemoryTrace::Use* note_use();

  DeviceContext& context_;
  size_t bytes_;
  MemoryRange memory_;
  std::shared_ptr<void> borrowed_;
  uint64_t birth_, last_write_;
  std::atomic<uint64_t> version_;
  std::atomic<int> loans_ = 0;
  std::shared_ptr<Storage> rounded_;
  DType rounded_type_ = DType::f32;
  uint64_t rounded_version_ = 0;
};

}  // namespace effnet
