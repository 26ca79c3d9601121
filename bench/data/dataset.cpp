// dataset_bench DATA [PHANTOMS]: times each step from a data set's files to an epoch of batches at 224 x 224.
// With a count, it first fills DATA with about so many small phantoms.
#include <fmt/core.h>

#include <cstdio>

#include "effnet/apps/study/stopwatch.h"
#include "effnet/data/audit/audit.h"
#include "effnet/data/image/phantoms.h"
#include "effnet/data/loader.h"
#include "effnet/data/split/split.h"
#include "effnet/kernels/platform/system.h"

int main(int count, char** arguments) try {
  using namespace effnet;
  if (count < 2) throw std::runtime_error("usage: dataset_bench DATA [PHANTOMS]");
  if (count > 2)
    write_phantoms(arguments[1], {.train_per_class = std::stoi(arguments[2]) / 3, .test_per_class = 0, .size = 48});

  Stopwatch stopwatch;
  const auto lap = [&](const std::string& step) {
    fmt::print("{:8.3f} s {:6} MiB  {}\n", stopwatch.restart(), peak_resident_memory() >> 20, step);
  };
  Dataset set = read_dataset(arguments[1]);
  lap(fmt::format("list {} images", set.size()));
  const ImageCache cache(set, {});
  lap(fmt::format("decode, find copies and cache ({})", to_string(cache.place())));
  lap(fmt::format("find {} pairs of copies again", search_for_copies(set.fingerprints).pairs.size()));
  const Audit audit = audit_dataset(set);
  lap("audit");
  const Partition partition = split_dataset(set);
  lap("split");
  Loader loader(cache, examples_of(set, partition.train), {}, {.training = true});
  for (int batch = 0; batch < loader.batch_count(); ++batch) loader.stage(0, batch);
  lap(fmt::format("stage {} batches", loader.batch_count()));
  for (const auto& notes : {set.notes, audit.findings, partition.notes}) {
    for (const std::string& note : notes) fmt::print("{}\n", note);
  }
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
