// One piece of a stream's work, and the check that it races with no other.
#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "effnet/tests/simulator/runtime/footprint.h"
#include "effnet/tests/simulator/simulator.h"

namespace effnet::simulator {

// For each stream, by its number, how many of its pieces are sure to be over.
using Clock = std::map<int, size_t>;

inline void catch_up(Clock& clock, const Clock& with) {
  for (const auto& [stream, pieces] : with) clock[stream] = std::max(clock[stream], pieces);
}

struct Work {
  // A library's call counts as one launch. `other` is counted by its parts or not at all, as a graph or an event is.
  enum class Kind : uint8_t { kernel, library, copy, other };

  Kind kind = Kind::other;
  const char* call = "";  // the function that queued it, unless it is a kernel
  std::function<void(Footprint&)> run;
  const void* kernel = nullptr;
  bool overlaps = false;  // it may start before the previous kernel of its stream has finished
  bool stalls = false;    // it never ends

  // The stream fills these in.
  int stream = 0;
  Clock clock;  // when it has ended

  std::string name() const;
};

// Runs work in an order that respects the clocks, and remembers what each piece touched.
class History {
 public:
  explicit History(bool of_graph) : of_graph_(of_graph) {}

  // Returns what it touched, until the next call. Throws a Fault if that clashes with a piece that may not be over.
  const Accesses& run(const Work& work, const Defect& defect);
  // For when all later work is sure to come after all that has run.
  void clear() { streams_.clear(); }

 private:
  struct Piece {
    Work work;
    Accesses accesses;
  };

  bool of_graph_;
  std::map<int, std::vector<Piece>> streams_;
};

// For work_as_json().
void count(const Work& work, const Footprint& footprint);

}  // namespace effnet::simulator
