#include "effnet/kernels/cpu/workspace.h"

#include <cstring>

#include "effnet/kernels/platform/error.h"
#include "effnet/kernels/platform/system.h"
#include "effnet/kernels/platform/team.h"

namespace effnet::kernels::cpu {
namespace {

constexpr int64_t kFloatsInLine = kAlignment / sizeof(float);

// Sets this thread's floating-point unit to flush denormals, until the end of the scope.
class FlushDenormals {
 public:
  FlushDenormals() { write(before_ | kFlush); }
  ~FlushDenormals() { write(before_); }
  FlushDenormals(const FlushDenormals&) = delete;
  FlushDenormals& operator=(const FlushDenormals&) = delete;

 private:
#if defined(__x86_64__)
  static constexpr uint64_t kFlush = 1 << 15 | 1 << 6;  // MXCSR's "flush to zero" and "denormals are zero"
  static uint64_t read() { return __builtin_ia32_stmxcsr(); }
  static void write(uint64_t mode) { __builtin_ia32_ldmxcsr(mode); }
#elif defined(__aarch64__)
  static constexpr uint64_t kFlush = 1 << 24;  // FPCR's "flush to zero"
  static uint64_t read() {
    uint64_t mode = 0;
    asm volatile("mrs %0, fpcr" : "=r"(mode));
    return mode;
  }
  static void write(uint64_t mode) { asm volatile("msr fpcr, %0" : : "r"(mode) : "memory"); }
#else
  static constexpr uint64_t kFlush = 0;
  static uint64_t read() { return 0; }
  static void write(uint64_t /*mode*/) {}
#endif

  uint64_t before_ = read();
};

}  // namespace

int Workspace::threads() const { return is_task_ ? 1 : team_size(); }

Workspace& Workspace::of_this_thread() {
  thread_local Workspace workspace;
  return workspace;
}

size_t Workspace::bytes() const { return of_this_thread().held_bytes(); }

size_t Workspace::held_bytes() const {
  size_t total = 0;
  for (const Block& block : blocks_) total += block.get_deleter().bytes;
  for (const auto& worker : workers_) total += worker->held_bytes();
  return total;
}

void Workspace::for_each(int64_t count, Callback<void(int64_t, Workspace&)> task) {
  if (is_task_) {
    for (int64_t index = 0; index < count; ++index) task(index, *this);
    return;
  }
  if (Workspace& own = of_this_thread(); this != &own) return own.for_each(count, task);
  const int team = count > 1 ? threads() : 1;
  while (std::ssize(workers_) < team) workers_.emplace_back(std::make_unique<Workspace>())->is_task_ = true;

  // Each thread starts on a run of neighbouring tasks. So it tends to meet the same rows in one pass after another, and
  // stays clear of the others' cache lines. When it is done it helps them, which suits cores that are slower or busy.
  for (int thread = 0; thread < team; ++thread) {
    workers_[thread]->run_.next.store(count * thread / team, std::memory_order_relaxed);
    workers_[thread]->run_.end = count * (thread + 1) / team;
  }
  const auto work = [&](int thread) {
    const FlushDenormals flush;
    for (int helped = 0; helped < team; ++helped) {
      Run& run = workers_[(thread + helped) % team]->run_;
      while (run.next.load(std::memory_order_relaxed) < run.end) {
        const int64_t index = run.next.fetch_add(1, std::memory_order_relaxed);
        if (index < run.end) task(index, *workers_[thread]);
      }
    }
  };
  team > 1 ? run_as_team(team, work) : work(0);
}

void Workspace::for_each_whole(int64_t count, Callback<void(int64_t, Workspace&)> task) {
  const int64_t left_over = count % threads(), alone = 2 * left_over > threads() ? count : count - left_over;
  for_each(alone, task);
  for (int64_t index = alone; index < count; ++index) task(index, *this);
}

void Workspace::for_each_range(int64_t count, int64_t step, Callback<void(Range)> task) {
  const Split parts{{0, count}, step};
  for_each(parts.count(), [&](int64_t part, Workspace& /*own*/) { task(parts[part]); });
}

void Workspace::Release::operator()(char* pages) const { release_pages(pages, bytes); }

void* Workspace::push(size_t bytes) {
  bytes = round_up(bytes, kAlignment);
  const auto size = [&](size_t block) { return blocks_[block].get_deleter().bytes; };
  if (top_.offset > 0 && top_.offset + bytes > size(top_.block)) top_ = {top_.block + 1, 0};
  if (top_.block == blocks_.size()) blocks_.emplace_back(nullptr, Release{0});
  // Nothing lives in the top block if it is too small, so a larger one can take its place.
  if (size(top_.block) < bytes) {
    constexpr size_t kGrain = size_t{4} << 20;
    const size_t wanted = round_up(bytes, kGrain);
    void* pages = wanted == kGrain || wanted <= available_memory() ? allocate_pages(wanted) : nullptr;
    if (pages == nullptr) throw OutOfMemory("out of memory: " + std::to_string(wanted >> 20) + " MiB more were needed");
    blocks_[top_.block] = Block(static_cast<char*>(pages), Release{wanted});
  }
  char* memory = blocks_[top_.block].get() + top_.offset;
  top_.offset += bytes;
  return memory;
}

float* Scratch::zeros(int64_t count) {
  constexpr int64_t kFloatsPerTask = 1 << 16;
  float* memory = take(count);
  workspace_.for_each_range(count, kFloatsPerTask,
                            [&](Range part) { std::memset(memory + part.begin, 0, part.size() * sizeof(float)); });
  return memory;
}

Output Scratch::tile(int64_t rows, int64_t columns) {
  const int64_t stride = (ceil_div(columns, kFloatsInLine) | 1) * kFloatsInLine;
  return {take(rows * stride), stride};
}

}  // namespace effnet::kernels::cpu
