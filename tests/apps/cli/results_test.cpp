// What a run knows, keeps and passes on, when it is used in more than the plainest way.
#include <algorithm>
#include <cmath>
#include <set>

#include "effnet/data/dataset/csv.h"
#include "effnet/tests/apps/cli/command.h"

using namespace effnet;
using namespace effnet::testing;
namespace fs = std::filesystem;

namespace {

// A manifest of a split's phantoms under this header. The same place in either split is the same patient.
std::string manifest_for(const Workspace& work, const std::string& split, const std::string& header) {
  std::string text = header + "\n";
  for (const char* label : {"clear", "nodule", "opacity"}) {
    const fs::path folder = fs::path(work.data()) / split / label;
    int place = 0;
    for (const fs::path& file : std::set<fs::path>(fs::directory_iterator(folder), {}))
      text += file.string() + "," + label + ",smith-" + label + std::to_string(place++) + "\n";
  }
  return work.write(split + ".csv", text);
}

bool have_same_model(const fs::path& a, const fs::path& b) {
  return read_file(a / "model.safetensors") == read_file(b / "model.safetensors");
}

}  // namespace

TEST_CASE("eval, --external and audit know a patient again, and a run stores no name") {
  const Workspace work;
  const std::string first = manifest_for(work, "train", "path,Finding,who");
  const std::string second = manifest_for(work, "test", "path,Diagnosis,patient");
  const Arguments columns{"--label-column", "Finding", "--patient-column", "who"};
  const auto trained = run_for_json(work.small("train", first, "run") + columns +
                                    Arguments{"--external", second, "--external-label-column", "Diagnosis"});
  CHECK(trained["external"]["model"]["seen"] == 9);
  CHECK(parse_csv(read_file(work / "run/external-predictions.csv")).size() == 10);
  CHECK(run_for_json({"eval", work / "run", second, "--label-column", "Diagnosis"})["seen"] == 9);
  for (const auto& entry : fs::recursive_directory_iterator(work / "run"))
    CHECK_MESSAGE((entry.is_directory() || !contains(read_file(entry), "smith")), entry.path());

  manifest_for(work, "test", "path,label,patient");
  CHECK(run_for_json(Arguments{"audit", first, second} + columns)["patients_in_sets"].size() == 9);
  for (const std::string& table : {first, second}) fs::remove(table);
  CHECK(contains(run_command({"eval", work / "run", work.data()}).err, "No patient is known of the images"));
}

TEST_CASE("the terminal and the report say when no patient is known") {
  const Workspace work;
  CHECK(contains(run_command(work.small("train", "run")).err, "No patient is known"));
  CHECK(contains(read_file(work / "run/report.html"), "No patient is known"));
  const Outcome named = run_command(work.small("train", "named") + Arguments{"--patient-pattern", R"((\d+)\.)"});
  CHECK(named.status == 0);
  CHECK(!contains(named.err, "No patient is known"));
}

TEST_CASE("a model file keeps its threshold, and does not claim to know what it has seen") {
  const Workspace work;
  const Arguments threshold{"--positive", "nodule", "--sensitivity", "0.9"};
  for (const std::string classifier : {"none", "naive_bayes"}) {
    const auto trained =
        run_for_json(work.small("train", classifier) + threshold + Arguments{"--classifier", classifier});
    const fs::path alone = work / (classifier + ".safetensors");
    fs::copy(work / classifier / "model.safetensors", alone);
    const auto scored = run_for_json({"eval", alone, work.data(), "--device", "cpu"});
    CHECK(scored.at("at_threshold")["threshold"] == trained["at_threshold"]["threshold"]);
    CHECK(scored["at_threshold"]["validation_positives"] > 0);
    CHECK(scored.at("seen").is_null());
    CHECK(run_for_json({"predict", alone, work.data() + "/test/clear"})[0].contains("flagged"));
  }
}

TEST_CASE("a run's split and recipe repeat it, whatever its flags were") {
  const Workspace work;
  const std::string data = manifest_for(work, "train", "file,Finding,who");
  const Arguments flags{"--label-column", "Finding", "--patient-column", "who", "--map", "clear=nodule,nodule=clear"};
  for (const std::string protocol : {"--seed", "--seeds", "--folds"}) {
    const fs::path run = work / ("run" + protocol), again = work / ("again" + protocol);
    run_for_json(work.small("train", data, run) + flags + Arguments{protocol, "2"});
    run_for_json({"train", run / "split.csv", "--recipe", run / "recipe.toml", "--out", again});
    CHECK_MESSAGE(have_same_model(run, again), protocol);
    CHECK(run_for_json({"eval", again, manifest_for(work, "test", "path,label,patient")})["seen"] > 0);
  }
  const fs::path fold = work / "run--folds/fold-2";
  run_for_json({"train", fold / "split.csv", "--recipe", fold / "recipe.toml", "--out", work / "fold"});
  CHECK(have_same_model(fold, work / "fold"));
}

TEST_CASE("resuming a finished run loses nothing, even if its external set is gone") {
  const Workspace work;
  const Arguments resume{"train", work.data() + "/train", "--out", work / "run", "--resume"};
  const auto first =
      run_for_json(work.small("train", resume[1], "run") + Arguments{"--external", work.data() + "/test"});
  const std::string page = read_file(work / "run/report.html");
  CHECK((run_for_json(resume) == first));
  check_refusal(resume + Arguments{"--external", resume[1]}, 1, "another external set");
  fs::remove_all(work / "data/test");
  CHECK((run_for_json(resume)["external"] == first["external"]));
  CHECK((read_file(work / "run/report.html") == page));
}

TEST_CASE("--weights RUN goes on with the head, and tiny batches with the stored statistics") {
  const Workspace work;
  run_for_json(work.small("train", "run") + Arguments{"--hidden", "8"});
  const Arguments onward{"--weights", work / "run", "--batch-size", "1", "--epochs", "1"};
  run_for_json(work.small("train", "more") + onward);
  for (const char* line : {"keep_head = true", "hidden = [8]", "freeze_statistics = true", "lr = 0.0001"})
    CHECK_MESSAGE(contains(read_file(work / "more/recipe.toml"), line), line);
  run_for_json({"train", work / "more/split.csv", "--recipe", work / "more/recipe.toml", "--out", work / "again"});
  CHECK(have_same_model(work / "more", work / "again"));
  check_refusal(work.small("train", "scratch") + Arguments{"--batch-size", "1"}, 2, "a batch of one image");
}

TEST_CASE("a sweep's seeds share their splits, and a row that diverges fails alone") {
  const Workspace work;
  const auto sweep = run_for_json(
      work.small("sweep", work.data() + "/train", "run") +
      Arguments{"--test-fraction", "0.3", "--optimizer", "sgd", "--vary", "lr=1e25,0.01", "--vary", "seed=0,1"});
  CHECK(sweep["failed"].size() == 2);
  CHECK(sweep["settings"][0]["name"] == "lr=0.01");
  CHECK(sweep["settings"][0]["seeds"] == 2);
  CHECK((read_file(work / "run/row-3/split.csv") == read_file(work / "run/row-4/split.csv")));
  CHECK(!have_same_model(work / "run/row-3", work / "run/row-4"));
}

TEST_CASE("a heat map replaces only that of the same image, and is never trained on") {
  const Workspace work;
  run_for_json(work.small("train", "run"));
  const auto map_of = [&](const char* label) -> std::string {
    const std::set<fs::path> files(fs::directory_iterator(work / "data/test" / label), {});
    fs::copy(*files.begin(), work / "view.png", fs::copy_options::overwrite_existing);
    return run_for_json(
        {"predict", work / "run", work / "view.png", "--heatmaps", work / "data/train/clear"})[0]["heatmap"];
  };
  const std::string first = map_of("clear");
  CHECK(map_of("nodule") != first);
  CHECK(map_of("clear") == first);
  run_for_json(work.small("train", "again"));
  CHECK(have_same_model(work / "run", work / "again"));
}

TEST_CASE("runs that start together without --out get a folder each") {
  const Workspace work;
  const Arguments command{"classical", work.data(), "--features", "hsv", "--size", "32", "--classifier", "naive_bayes"};
  const Arguments there{"/bin/sh", "-c", "cd \"$0\" && exec \"$@\"", work.path()};
  Process first(command, {}, there), second(command, {}, there), third(command, {}, there);
  for (Process* process : {&first, &second, &third}) CHECK(process->wait().status == 0);
  CHECK(Process(command + Arguments{"--positive", "absent"}, {}, there).wait().status == 2);
  CHECK(std::distance(fs::directory_iterator(work / "runs"), {}) == 3);
}

TEST_CASE("a classical classifier makes up for a class's rarity by default, also from its file") {
  const Workspace work({.train_per_class = 24, .test_per_class = 6, .size = 32});
  const std::set<fs::path> files(fs::directory_iterator(work / "data/train/opacity"), {});
  std::for_each(std::next(files.begin(), 3), files.end(), [](const fs::path& file) { fs::remove(file); });
  // Where every training image is a neighbour, the votes are the classes' shares, and the rare one can never win.
  const Arguments command{"classical",
                          work.data(),
                          "--features",
                          "hsv",
                          "--size",
                          "32",
                          "--classifier",
                          "nearest_neighbours",
                          "--neighbours",
                          "51",
                          "--validation-fraction",
                          "0",
                          "--out"};
  const auto helped = run_for_json(command + Arguments{work / "run"});
  CHECK(helped["log_loss"].get<double>() == doctest::Approx(std::log(3)));
  CHECK(run_for_json({"eval", work / "run", work.data()})["log_loss"] == helped["log_loss"]);
  CHECK(run_for_json(command + Arguments{work / "plain", "--balance", "none"})["by_class"][2]["sensitivity"] == 0);
}
