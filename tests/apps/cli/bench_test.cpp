// No test here depends on how long anything takes.
#include <set>

#include "effnet/tests/apps/cli/command.h"

namespace effnet::testing {
namespace {

Arguments small_bench(const std::string& command) {
  return {"bench", command,        "--width", "0.25",      "--depth", "0.1",      "--size",
          "32",    "--batch-size", "3",       "--seconds", "0",       "--device", "cpu"};
}

TEST_CASE("bench kernels checks and times every family") {
  const TemporaryFolder folder;
  const nlohmann::json result =
      run_for_json(small_bench("kernels") + Arguments{"--warm", "--chart", folder / "chart.svg"});
  CHECK(result["wrong"] == 0);
  std::set<std::string> families;
  double depthwise_us = 0;
  for (const nlohmann::json& row : result["rows"]) {
    families.insert(row["family"].get<std::string>());
    CHECK(row["reference_loops"] == (row["family"] == "loss" ? "whole" : "none"));
    if (row["family"] != "loss") CHECK(row["error"].get<double>() < 1e-3);
    CHECK(row["bytes"].get<double>() > 0);
    CHECK(row["samples"].get<int>() >= 3);
    CHECK(row["speed_up"].is_null());
    if (row["family"] == "depthwise" && row["form"] == "plain")
      depthwise_us += row["us"].get<double>() * row["layers"].get<int>();
  }
  CHECK(families.size() == 10);
  CHECK(result["depthwise"][0]["layers"] == 7);
  CHECK(result["depthwise"][0]["us"].get<double>() == doctest::Approx(depthwise_us));
  CHECK(contains(read_file(folder / "chart.svg"), "depthwise_backward, fused f32"));
}

TEST_CASE("bench kernels takes a block of the user's own") {
  const Outcome outcome =
      run_command({"bench", "kernels", "--block", "size=9,in=5,expansion=1,kernel=7,stride=2", "--family", "depthwise",
                   "--batch-size", "2", "--seconds", "0", "--device", "cpu"});
  CHECK(outcome.status == 0);
  CHECK(contains(outcome.out, "9px_5_k7s2"));
  CHECK(contains(outcome.out, "forward + both gradients"));
  CHECK(!contains(outcome.out, "rival"));
}

TEST_CASE("bench kernels says where the reference loops run, and claims no check of them") {
  const auto arguments = [](const std::string& block) {
    return Arguments{"bench",     "kernels", "--block", block,      "--family", "depthwise,mbconv", "--batch-size", "2",
                     "--seconds", "0",       "--warm",  "--device", "cpu"};
  };
  const Arguments slow = arguments("size=9,in=8,kernel=9,stride=3");
  const nlohmann::json rows = run_for_json(slow)["rows"];
  CHECK(rows.size() == 5);
  for (const nlohmann::json& row : rows) {
    CHECK(row["reference_loops"] == (row["family"] == "depthwise" ? "whole" : "part"));
    CHECK(row["error"].is_null() == (row["family"] == "depthwise"));
  }
  const std::string text = run_command(slow).out;
  CHECK((contains(text, "reference: the CPU has no fast kernel") && contains(text, "No folded kernel")));
  CHECK(!contains(run_command(arguments("size=9,in=5,expansion=1")).out, "reference"));  // only its channels are odd
}

TEST_CASE("a benchmark is compared with a saved run of its own kind") {
  const TemporaryFolder folder;
  const Arguments step = small_bench("step") + Arguments{"--profile"},
                  kernels = small_bench("kernels") + Arguments{"--family", "silu", "--warm"};
  nlohmann::json saved = run_for_json(step);
  saved["ms"] = saved["low_ms"] = saved["high_ms"] = 1e9;
  nlohmann::json& stem = saved["profile"]["layers"][0];
  stem["ms"] = stem["low_ms"] = stem["high_ms"] = 1e-9;
  saved["batch_size"] = 4;
  const Arguments with_step{"--compare", folder.write("step.json", saved.dump())};

  const nlohmann::json comparison = run_for_json(step + with_step)["comparison"];
  std::map<std::string, std::string> verdicts;
  for (const nlohmann::json& change : comparison["changes"]) verdicts[change["name"]] = change["verdict"];
  CHECK(verdicts.at("the step") == "faster");
  CHECK(verdicts.at(stem["name"].get<std::string>()) == "slower");
  CHECK(verdicts.contains("depthwise_backward"));
  CHECK(comparison["other_settings"] == Arguments{"batch_size 4"});

  const Arguments with_kernels{"--compare",
                               folder.write("kernels.json", run_command(kernels + Arguments{"--json"}).out)};
  CHECK(run_for_json(kernels + with_kernels)["comparison"]["unmatched"] == 0);
  CHECK(contains(run_command(kernels + with_kernels).out, "before, ms"));
  check_refusal(kernels + with_step, 1, "is not the output of this benchmark");
  check_refusal(step + with_kernels, 1, "is not the output of this benchmark");
  check_refusal(step + Arguments{"--compare", folder.write("text.json", "By pass")}, 1, "text.json");
}

TEST_CASE("bench kernels refuses what it cannot time") {
  const TemporaryFolder folder;
  const Arguments kernels{"bench", "kernels", "--device", "cpu"};
  check_refusal(kernels + Arguments{"--type", "bf16"}, 2, "The CPU computes in f32");
  check_refusal(kernels + Arguments{"--type", "int8"}, 2, "f32, bf16 or f16");
  check_refusal(kernels + Arguments{"--model", "resnet50"}, 2, "bench step --profile");
  check_refusal(kernels + Arguments{"--block", "size=8"}, 2, "it needs size and in");
  check_refusal(kernels + Arguments{"--block", "size=8,in=4x"}, 2, "in must be a whole number");
  check_refusal(kernels + Arguments{"--block", "size=8,in=4,depth=2"}, 2, "depth=2 is not a setting");
  check_refusal(kernels + Arguments{"--block", "size=8, in=4, size=9"}, 2, "size is given twice");
  check_refusal(kernels + Arguments{"--seconds", "nan"}, 2, "nan is not a number");
  check_refusal(kernels + Arguments{"--chart", folder.write("old.svg", "mine")}, 2, "old.svg");
  CHECK(read_file(folder / "old.svg") == "mine");
}

TEST_CASE("bench step --profile accounts for the whole step") {
  for (const std::string job : {"train", "infer"}) {
    const nlohmann::json profile = run_for_json(small_bench("step") + Arguments{"--job", job, "--profile"})["profile"];
    double share = 0;
    std::map<std::string, int> calls;
    for (const nlohmann::json& pass : profile["passes"]) {
      share += pass["share"].get<double>();
      calls[pass["name"]] = pass["calls"];
    }
    CHECK(share == doctest::Approx(1));
    CHECK(calls[job == "train" ? "depthwise_backward" : "folded_block"] == 7);
    CHECK(calls["update"] == (job == "train" ? 1 : 0));
    std::set<std::string> layers;
    for (const nlohmann::json& layer : profile["layers"]) layers.insert(layer["name"].get<std::string>());
    for (const char* name : {"blocks.6.0", "conv_head", "classifier"}) CHECK_MESSAGE(layers.contains(name), name);
  }
  CHECK(contains(run_command(small_bench("step") + Arguments{"--profile", "--no-fuse"}).out, "batch_norm_backward"));
}

}  // namespace
}  // namespace effnet::testing
