// The whole command on a simulated card, as its users run it.
#include "effnet/tests/apps/cli/command.h"

#include <sstream>

namespace effnet::testing {
namespace {

class CardWorkspace : public Workspace {
 public:
  CardWorkspace() : Workspace({.train_per_class = 4, .test_per_class = 1, .size = 32}) {}

  Arguments training(const std::string& out, const std::string& device = "auto") const {
    return small("train", out) +
           Arguments{"--width", "0.375", "--epochs", "1", "--batch-size", "9", "--device", device};
  }

 private:
  ScopedVariable cache_{"XDG_CACHE_HOME", *this / "cache"};
};

const Arguments tiny_check{"check", "--width", "0.375", "--depth", "0.1", "--size", "64", "--batch-size", "2"};

TEST_CASE_FIXTURE(CardWorkspace, "each simulated card passes `effnet check`, and its work is counted") {
  const ScopedVariable counts_file("EFFNET_COUNTS", *this / "counts.json");
  for (const auto& [name, description] :
       {std::pair("t4", "T4 (sm_75), in 16 bits"), std::pair("a100", "A100 (sm_80), in 16 bits"),
        std::pair("rtx4090", "4090 (sm_89"), std::pair("h100", "H100 (sm_90)")}) {
    const ScopedVariable card("EFFNET_SIMULATE", name);
    const nlohmann::json result = run_for_json(tiny_check),
                         counts = nlohmann::json::parse(read_file(*this / "counts.json"));
    CHECK(result["passed"] == true);
    CHECK(contains(result["device"].get<std::string>(), description));
    CHECK(result["checks"][0]["step_ms"] > 0);
    for (const char* key : {"bytes", "instructions", "launches"}) {
      uint64_t sum = 0;
      for (const nlohmann::json& kernel : counts["kernels"]) sum += kernel[key].get<uint64_t>();
      CHECK(sum > 0);
      CHECK(counts[key] == sum);
    }
  }
  const ScopedVariable card("EFFNET_SIMULATE", "v100");
  check_refusal(tiny_check, 2, "a100 h100 rtx4090 t4");
}

TEST_CASE_FIXTURE(CardWorkspace, "`effnet check` fails on a faulty card, and names the rung that works") {
  const ScopedVariable defect("EFFNET_DEFECT", "wrong:fused::stem_backward");
  const Outcome outcome = run_command(tiny_check);
  CHECK(outcome.status == 1);
  CHECK(contains(outcome.out, "FAILED  the gradient of conv_stem"));
  CHECK(contains(outcome.out, "passed with --no-graphs --no-overlap --no-fuse"));
  const ScopedVariable unusable("EFFNET_DEFECT", "no_cublas");
  CHECK(nlohmann::json::parse(run_command(tiny_check + Arguments{"--json"}).out)["passed"] == false);
}

TEST_CASE_FIXTURE(CardWorkspace, "a run records the rung that it came down to, and equals one that chose it") {
  run_for_json(training("chosen") + Arguments{"--no-graphs", "--no-overlap", "--no-fuse"});
  const ScopedVariable defect("EFFNET_DEFECT", "wrong:fused::stem_backward");
  const nlohmann::json result = run_for_json(training("fallen"));
  CHECK(contains(result["device"].get<std::string>(), "unfused fp32, no graphs, no overlap"));
  for (const char* file : {"recipe.toml", "model.safetensors"})
    CHECK(read_file(*this / "fallen" / file) == read_file(*this / "chosen" / file));
}

TEST_CASE_FIXTURE(CardWorkspace,
                  "a card that fails on every rung leaves each job to the CPU, unless it was asked for") {
  run_for_json(training("cpu", "cpu"));
  const ScopedVariable defect("EFFNET_DEFECT", "wrong:augment");
  CHECK(run_for_json(training("fallen"))["device"].get<std::string>().starts_with("CPU"));
  CHECK(read_file(*this / "fallen/model.safetensors") == read_file(*this / "cpu/model.safetensors"));
  check_refusal(training("stopped", "cuda"), 1, "failed its check");
  CHECK(!std::filesystem::exists(*this / "stopped"));

  for (const Arguments& job :
       {Arguments{"predict", *this / "cpu", data() + "/test"}, Arguments{"eval", *this / "cpu", data()},
        Arguments{"features", data(), "--weights", *this / "cpu"}}) {
    const Outcome outcome = run_command(job);
    CHECK_MESSAGE(contains(outcome.err, "Using the CPU: the simulated H100 (sm_90) failed its check"), outcome.err);
    CHECK(outcome.out == run_command(job + Arguments{"--device", "cpu"}).out);
  }
}

// With the user's own cache, which holds the weights. A faster head would turn any rounding into another course.
TEST_CASE_FIXTURE(TemporaryFolder, "the published B0 follows the CPU's losses on X-rays") {
  const auto folder = real_data("covid-317/test");
  if (!folder) return;
  const auto losses_on = [&](const std::string& device) {
    run_for_json({"train", *folder, "--out", *this / device, "--device", device, "--size", "64", "--epochs", "2",
                  "--batch-size", "16", "--no-check", "--head-lr", "1"});
    std::istringstream history(read_file(*this / device / "history.csv"));
    std::vector<double> losses;
    std::string line;
    for (std::getline(history, line); std::getline(history, line);)
      losses.push_back(std::stod(line.substr(line.find(',') + 1)));
    return losses;
  };
  const std::vector<double> expected = losses_on("cpu"), actual = losses_on("cuda");
  REQUIRE(actual.size() == 2);
  CHECK(expected[1] < 0.9 * expected[0]);
  for (int epoch = 0; epoch < 2; ++epoch)
    CHECK(actual[epoch] == doctest::Approx(expected[epoch]).epsilon(0.03).scale(0));
}

}  // namespace
}  // namespace effnet::testing
