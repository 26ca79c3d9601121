// The global memory that a piece of work has touched. Two pieces that may run at once race if their footprints clash.
#pragma once

#include <cstddef>
#include <cstdint>
#include <stdexcept>
#include <vector>

namespace effnet::simulator {

// A mistake of the work that is running. It ends that work, and the host hears of it at its next wait.
class Fault : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// A set of bytes.
class Ranges {
 public:
  struct Range {
    uintptr_t begin, end;
  };

  // Quickest in ascending order.
  void add(Range range);
  void add(const void* address, size_t bytes) {
    add({reinterpret_cast<uintptr_t>(address), reinterpret_cast<uintptr_t>(address) + bytes});
  }
  void add(const Ranges& more);

  bool meets(const Ranges& other) const;
  uint64_t bytes() const;
  auto begin() const { return ranges_.begin(); }
  auto end() const { return ranges_.end(); }

 private:
  std::vector<Range> ranges_;  // ascending, with gaps between them
};

struct Accesses {
  Ranges read, written;

  void add(const Accesses& more);
  // Whether either writes what the other touches.
  bool clashes_with(const Accesses& other) const;
};

struct Footprint {
  Accesses all;
  Accesses early;  // those of a kernel before it waited for the previous one
  uint64_t instructions = 0;
};

}  // namespace effnet::simulator
