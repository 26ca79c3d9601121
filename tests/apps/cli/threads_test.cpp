// Every command keeps to its number of threads, and gives the same results on any.
#include <map>

#include "effnet/tests/apps/cli/command.h"

using namespace effnet;
using namespace effnet::testing;
namespace fs = std::filesystem;

namespace {

// Each writes to `out`, if anywhere.
std::vector<Arguments> commands_on(const Workspace& work, const std::string& out) {
  const Arguments hsv{"--features", "hsv", "--size", "32", "--out", work / out};
  return {work.small("train", out),
          {"eval", work / "run", work.data(), "--device", "cpu", "--out", work / out},
          {"predict", work / "run", work.data(), "--device", "cpu", "--heatmaps", work / out},
          {"audit", work.data()},
          {"features", work.data(), "--features", "hsv"},
          Arguments{"classical", work.data(), "--trees", "5"} + hsv,
          Arguments{"crossval", work.data(), "--classifier", "naive_bayes", "--folds", "2"} + hsv};
}

}  // namespace

TEST_CASE("no command starts more threads than it may, and none has results that depend on them") {
  const Workspace work;
  run_for_json(work.small("train", "run"));
  const Arguments by_default{"/usr/bin/env", "OMP_NUM_THREADS=9"};
  for (const Arguments& command : commands_on(work, "out")) {
    INFO(command[0]);
    const auto results_on = [&](int threads) {
      fs::remove_all(work / "out");
      fs::create_directory(work / "out");
      Process process(command + Arguments{"--threads", std::to_string(threads)}, {}, by_default);
      const int most = process.watch_threads();
      const Outcome outcome = process.wait();
      REQUIRE_MESSAGE(outcome.status == 0, outcome.err);
      // XGBoost has workers of its own, which take turns with ours.
      CHECK(most - 1 <= (threads - 1) * (command[0] == "classical" ? 2 : 1));
      if (command[0] == "train") CHECK(most >= threads);
      // The reports of training also hold times.
      std::map<std::string, std::string> results;
      if (fs::is_empty(work / "out")) results["standard output"] = outcome.out;
      for (const fs::path& file : fs::recursive_directory_iterator(work / "out")) {
        if (file.extension() == ".safetensors" || file.extension() == ".csv" || file.extension() == ".png")
          results[file] = read_file(file);
      }
      return results;
    };
    CHECK((results_on(1) == results_on(3)));
  }
}
