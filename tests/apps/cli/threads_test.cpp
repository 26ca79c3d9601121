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
  // OpenMP's own default is larger, as on a machine with a cgroup's quota, and it tells the size of each team.
  const Arguments watched{"/usr/bin/env", "OMP_NUM_THREADS=5", "OMP_DISPLAY_AFFINITY=true",
                          "OMP_AFFINITY_FORMAT=team of %N"};
  for (const Arguments& command : commands_on(work, "out")) {
    INFO(command[0]);
    const auto results_on = [&](const std::string& threads) {
      fs::remove_all(work / "out");
      fs::create_directory(work / "out");
      const Outcome outcome = Process(command + Arguments{"--threads", threads}, {}, watched).wait();
      REQUIRE_MESSAGE(outcome.status == 0, outcome.err);
      CHECK(!contains(outcome.err + outcome.out, "team of 5"));
      // The reports of training also hold times.
      std::map<std::string, std::string> results;
      if (fs::is_empty(work / "out")) results["standard output"] = outcome.out;
      for (const fs::path& file : fs::recursive_directory_iterator(work / "out")) {
        if (file.extension() == ".safetensors" || file.extension() == ".csv" || file.extension() == ".png")
          results[file] = read_file(file);
      }
      if (threads == "3") CHECK(contains(outcome.err, "team of 3"));
      return results;
    };
    CHECK((results_on("1") == results_on("3")));
  }
}
