// Simulated cards, which a test program gets from open_cuda_backend() and Device::cuda(). docs/simulator.md says what
// they check.
//
//   runtime/   CUDA's runtime and its rules, and stand-ins for cuBLAS, cuDNN and NCCL
//   ptx/       runs the kernels as nvcc compiled them, under an interpreter
//   shim/      runs them as the host compiler did, where there is no nvcc
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

namespace effnet::simulator {

// Something wrong with a card, for tests of what effnet then does.
struct Defect {
  enum class Kind : uint8_t {
    none,
    // What the kernel wrote...
    wrong,    // has the opposite sign
    nan,      // is NaN
    graphs,   // has the opposite sign, if it is part of a graph
    overlap,  // has the opposite sign, if it overlaps the kernel before it
    crash,    // The kernel fails, and so does every later call, as after a bad address.
    no_cublas,
    link_breaks,  // NCCL's work never ends, and it knows
    link_hangs,   // the same, but it does not
  };

  Kind kind = Kind::none;
  const char* kernel = "";  // a part of the names of those that have the defect
};

struct CardModel {
  const char* name = "small card";
  int capability = 90;
  int shared_kilobytes = 227;  // for one block
  int multiprocessors = 3;     // few, so that small shapes already take several waves of blocks
  int compiled_for = 0;        // 0 for the card's own generation
  size_t memory_bytes = size_t{80} << 30;
  int l2_kilobytes = 3;  // small, so that a benchmark soon outgrows it
  Defect defect;
  bool has_only_plain_kernels = false;  // as a T4 has from a build for other cards
};

constexpr CardModel kT4{"T4", 75, 64, 40, 0, size_t{15} << 30, 4 << 10};
constexpr CardModel kA100{"A100", 80, 163, 108, 0, size_t{40} << 30, 40 << 10};
constexpr CardModel kRtx4090{"RTX 4090", 89, 99, 128, 0, size_t{24} << 30, 72 << 10};
constexpr CardModel kH100{"H100", 90, 227, 132, 0, size_t{80} << 30, 50 << 10};
constexpr CardModel kTuringCodeOnH100{"H100", 90, 227, 132, 75, size_t{80} << 30, 50 << 10};

// Returns the new card's ordinal. Card 0 is there from the start.
int add_card(const CardModel& model);
// For the work that runs from now on.
void set_defect(int card, Defect defect);

// As cudaDriverGetVersion() gives it: 0 for no driver. Returns the version before.
int set_driver_version(int version);

// While one lives, launches are checked against the card's limits but nothing runs, memory takes no room, and
// downloads give zeros. What is allocated meanwhile must never be used afterwards, so plan on a card of its own.
class PlanOnly {
 public:
  PlanOnly();
  ~PlanOnly();
  PlanOnly(const PlanOnly&) = delete;
  PlanOnly& operator=(const PlanOnly&) = delete;
};

// The host's calls, since the program started. A replay is none of these.
struct Counts {
  size_t launches = 0, overlapped_launches = 0, cublas_calls = 0, cudnn_calls = 0;
  size_t allocations = 0, host_waits = 0, captures = 0;
  size_t copies = 0, uploaded_bytes = 0;  // by the copy engine, which also clears memory

  bool operator==(const Counts&) const = default;
  Counts operator-(const Counts& before) const;
};
Counts counts();

// The work that has run since the program started, in all and by kernel, as the JSON that EFFNET_COUNTS asks for.
std::string work_as_json();

// The names of the kernels that a planner has considered, by asking for their occupancy, but has never launched, on
// the card that was used last.
std::vector<std::string> kernels_never_run();

}  // namespace effnet::simulator
