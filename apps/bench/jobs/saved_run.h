// Compares a benchmark with an earlier run of it, whose --json output was saved.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "effnet/apps/bench/timer.h"
#include "effnet/apps/study/metrics/json.h"

namespace effnet {

enum class Benchmark : uint8_t { step, kernels };

class SavedRun {
 public:
  // Throws an Error unless the file holds the output of that benchmark.
  SavedRun(const std::filesystem::path& file, Benchmark benchmark);

  // `now` is the same benchmark's JSON. Both list what the two runs have in common, and say how their settings differ.
  std::string comparison_text(const metrics::Json& now) const;
  metrics::Json comparison_json(const metrics::Json& now) const;

 private:
  struct Entry {
    std::string name;
    bench::Timing timing;
  };
  struct Run {
    std::vector<std::string> settings;  // "batch_size 32"
    std::vector<Entry> entries;
  };
  Run read(const metrics::Json& document) const;

  std::string name_;
  Benchmark benchmark_;
  Run before_;
};

}  // namespace effnet
