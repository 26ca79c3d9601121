// Two CPU ranks under mpirun, which talk through shared memory and the loopback interface alone.
#include <cmath>
#include <csignal>
#include <set>

#include "effnet/tensor/io/safetensors.h"
#include "effnet/tests/apps/cli/command.h"

using namespace effnet;
using namespace effnet::testing;
namespace fs = std::filesystem;

#ifdef EFFNET_LAUNCHER
namespace {

// Each rank runs the shell's `prelude` first, with its number in $rank and the command in "$@".
Arguments two_ranks(const std::string& prelude = ":") {
  Arguments words{EFFNET_LAUNCHER, "-n", "2", "--allow-run-as-root", "--oversubscribe"};
  for (const auto& [name, value] : {std::pair{"pml", "ob1"},
                                    {"btl", "self,vader"},
                                    {"oob_tcp_if_include", "lo"},
                                    {"mpi_yield_when_idle", "1"},
                                    {"plm", "isolated"}}) {
    words = words + Arguments{"--mca", name, value};
  }
  return words + Arguments{"sh", "-c", "rank=$OMPI_COMM_WORLD_RANK; " + prelude + "; exec \"$@\"", "sh"};
}

Outcome run_on_ranks(const Arguments& arguments, const std::string& prelude = ":") {
  return Process(arguments, {}, two_ranks(prelude)).wait();
}

Outcome succeed_on_ranks(const Arguments& arguments) {
  Outcome outcome = run_on_ranks(arguments);
  REQUIRE_MESSAGE(outcome.status == 0, outcome.err);
  return outcome;
}

int occurrences(const std::string& text, const std::string& part) {
  int count = 0;
  for (size_t at = text.find(part); at != std::string::npos; at = text.find(part, at + 1)) ++count;
  return count;
}

// The 2-norm of the difference, over the tensors whose names begin so.
double model_distance(const fs::path& a, const fs::path& b, const std::string& prefix = "") {
  const auto first = SafetensorsFile(a / "model.safetensors").read_all();
  double sum = 0;
  for (const auto& [name, tensor] : SafetensorsFile(b / "model.safetensors").read_all()) {
    if (!name.starts_with(prefix)) continue;
    const std::vector<float> x = first.at(name).values(), y = tensor.values();
    for (size_t i = 0; i < x.size(); ++i) sum += std::pow(double{x[i]} - y[i], 2);
  }
  return std::sqrt(sum);
}

nlohmann::json fit_of(const fs::path& run) { return nlohmann::json::parse(read_file(run / "state/fit.json")); }

// But for those that hold a time.
void check_same_files(const fs::path& a, const fs::path& b) {
  const auto names_in = [](const fs::path& run) {
    std::set<fs::path> names;
    for (const auto& entry : fs::recursive_directory_iterator(run)) names.insert(entry.path().lexically_relative(run));
    return names;
  };
  REQUIRE((names_in(a) == names_in(b)));
  for (const fs::path& name : names_in(a)) {
    const bool has_time = name.filename() == "fit.json" || name == "metrics.json" || name == "report.html";
    if (!has_time && !fs::is_directory(a / name)) CHECK_MESSAGE((read_file(a / name) == read_file(b / name)), name);
  }
}

// A job whose ranks can be signalled one by one.
class RunningJob : public Process {
 public:
  RunningJob(const Workspace& work, const Arguments& arguments)
      : Process(arguments, {}, two_ranks("echo $$ >'" + (work / "process-").string() + "'$rank")), work_(work) {}

  void signal_rank(int rank, int number) const {
    REQUIRE(kill(std::stoi(read_file(work_ / ("process-" + std::to_string(rank)))), number) == 0);
  }

 private:
  const Workspace& work_;
};

}  // namespace

TEST_CASE("ranks: with frozen batch norm, two at batch B follow one process at 2B") {
  const Workspace work;
  for (int i = 0; i < 4; ++i) fs::remove(fs::directory_iterator(work / "data/train/clear")->path());
  // Without statistics that suit its weights, a network's gradients vanish on the way to its first layers.
  run_for_json(work.small("train", "start") + Arguments{"--depth", "0.5", "--epochs", "1"});
  const Arguments common =
      Arguments{"--weights", work / "start/model.safetensors", "--no-keep-head", "--freeze-statistics"} +
      Arguments{"--optimizer",        "sgd", "--lr",    "1e-5", "--balance", "weights",
                "--stochastic-depth", "0.2", "--depth", "0.5",  "--keep",    "last"};

  // Of 21 images, batches of 8 end with 5, which part unevenly. Batches of 4 end with 3 and 2, which rank 0 takes
  // alone.
  for (const auto& [each, accumulate] : {std::pair{4, "1"}, {2, "2"}}) {
    const std::string one = "one-" + std::to_string(each), two = "two-" + std::to_string(each);
    const Arguments settings = common + Arguments{"--accumulate", accumulate, "--json", "--batch-size"};
    const auto alone = run_for_json(work.small("train", one) + settings + Arguments{std::to_string(2 * each)});
    const Outcome outcome = succeed_on_ranks(work.small("train", two) + settings + Arguments{std::to_string(each)});
    CHECK_MESSAGE(occurrences(outcome.err, "on 21 images") == 1, outcome.err);
    const auto together = nlohmann::json::parse(outcome.out);
    CHECK(together["ranks"] == 2);
    CHECK(together["count"] == alone["count"]);

    CHECK(model_distance(work / one, work / two) < 1e-4 * model_distance(work / one, work / "start", "blocks."));
    const auto expected = fit_of(work / one)["history"].flatten(), found = fit_of(work / two)["history"].flatten();
    for (const auto& item : expected.items()) {
      CHECK(found[item.key()].get<double>() == doctest::Approx(item.value().get<double>()).epsilon(1e-5));
    }
  }
}

// The first batch norm's input does not depend on the batch, and the mean of the parts' means is the whole's.
TEST_CASE("ranks: the saved batch-norm statistics are those of all ranks") {
  const Workspace work({.train_per_class = 8, .test_per_class = 1, .size = 32});
  const Arguments still{"--lr", "1e-30", "--epochs", "1", "--validation-fraction", "0"};
  run_for_json(work.small("train", "start") + still + Arguments{"--freeze-statistics"});
  run_for_json(work.small("train", "one") + still);
  succeed_on_ranks(work.small("train", "two") + still + Arguments{"--batch-size", "4"});
  CHECK(model_distance(work / "one", work / "two", "bn1.running_mean") <
        1e-5 * model_distance(work / "one", work / "start", "bn1.running_mean"));
}

TEST_CASE("ranks: a stopped or killed rank loses no checkpoint, and --resume gives the same bits") {
  const Workspace work;
  const auto command = [&](const std::string& out, const char* checkpoint_seconds) {
    return work.small("train", out) + Arguments{"--epochs",        "50",
                                                "--batch-size",    "3",
                                                "--average",       "0.9",
                                                "--freeze-epochs", "1",
                                                "--resume",        "--checkpoint-seconds",
                                                checkpoint_seconds};
  };
  succeed_on_ranks(command("whole", "1000"));

  RunningJob stopped(work, command("run", "1000"));
  stopped.wait_for("epoch  1/50");
  stopped.signal_rank(1, SIGTERM);
  const Outcome outcome = stopped.wait();
  CHECK(outcome.status == 1);
  CHECK_MESSAGE(occurrences(outcome.err, "--resume") == 1, outcome.err);
  check_refusal(command("run", "0"), 1, "it was 2 and is now 1");

  RunningJob killed(work, command("run", "0"));
  killed.wait_for("/50  loss");
  killed.signal_rank(1, SIGKILL);
  CHECK(killed.wait().status != 0);

  CHECK(contains(succeed_on_ranks(command("run", "1000")).err, "Resuming in epoch"));
  check_same_files(work / "whole", work / "run");
}

TEST_CASE("ranks: crossval and sweep write the files of one process") {
  const Workspace work;
  for (const auto& [command, more] :
       {std::pair<std::string, Arguments>{"crossval", {"--folds", "3"}}, {"sweep", {"--vary", "size=32,40"}}}) {
    const auto alone = run_for_json(work.small(command, command + "-one") + more).flatten();
    const Outcome outcome = succeed_on_ranks(work.small(command, command + "-two") + more + Arguments{"--json"});
    CHECK(occurrences(outcome.err, "Training efficientnet") == (command == "crossval" ? 2 : 1));
    check_same_files(work / (command + "-one"), work / (command + "-two"));
    for (const auto& change : nlohmann::json::diff(alone, nlohmann::json::parse(outcome.out).flatten())) {
      CHECK_MESSAGE(contains(change["path"].get<std::string>(), "seconds"), change.dump());
    }
  }
}

TEST_CASE("ranks: one that fails ends the job with its message") {
  const Workspace work;
  const Outcome outcome =
      run_on_ranks(work.small("train", "run"), R"([ $rank = 0 ] || set -- "$@" --weights /absent.safetensors)");
  CHECK(outcome.status == 1);
  CHECK_MESSAGE(contains(outcome.err, "effnet: rank 1: "), outcome.err);
  CHECK(contains(outcome.err, "/absent.safetensors"));
  CHECK(!fs::exists(work / "run"));
}

// Every other job here has passed this check after each epoch.
TEST_CASE("ranks: all must hold the same weights") {
  const Workspace work;
  const Outcome outcome = run_on_ranks(work.small("train", "run"), R"([ $rank = 0 ] || set -- "$@" --lr 0.0010001)");
  CHECK(outcome.status == 1);
  CHECK_MESSAGE(occurrences(outcome.err, "rank 1 holds other weights") == 1, outcome.err);
}

TEST_CASE("ranks: each decodes half of the files") {
  const Workspace work({.train_per_class = 5, .test_per_class = 1, .size = 32});
  for (const auto& entry : fs::recursive_directory_iterator(work.data())) {
    if (entry.is_regular_file()) work.write("broken" / entry.path().lexically_relative(work.path()), "no picture");
  }
  const Outcome outcome =
      run_on_ranks(work.small("train", "data", "run"), "cd '" + work.path().string() + "'; [ $rank = 0 ] || cd broken");
  CHECK_MESSAGE(occurrences(outcome.err, "effnet: 9 files cannot be read") == 1, outcome.err);
}

TEST_CASE("ranks: other commands do their work once") {
  CHECK(succeed_on_ranks({"recipe", "default"}).out == run_command({"recipe", "default"}).out);
}
#endif

TEST_CASE("ranks: a Slurm batch script is no launcher, and srun with several tasks is") {
  const ScopedVariable tasks("SLURM_NTASKS", "4"), one_step("SLURM_STEP_NUM_TASKS", "1");
  CHECK(run_command({"--version"}).status == 0);
#ifndef EFFNET_LAUNCHER
  const ScopedVariable step("SLURM_STEP_NUM_TASKS", "4");
  check_refusal({"--version"}, 1, "EFFNET_MPI");
#endif
}
