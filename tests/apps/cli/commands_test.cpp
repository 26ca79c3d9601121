#include <algorithm>
#include <set>

#include "effnet/data/dataset/csv.h"
#include "effnet/tests/apps/cli/command.h"
#include "effnet/tests/support/hub.h"

using namespace effnet;
using namespace effnet::testing;
namespace fs = std::filesystem;

namespace {

std::vector<CsvRow> table_in(const fs::path& file) { return parse_csv(read_file(file)); }

}  // namespace

TEST_CASE("train, eval and predict agree") {
  const Workspace work;
  const std::string run = work / "run", test = work.data() + "/test";
  const auto trained =
      run_for_json(work.small("train", "run") + Arguments{"--positive", "Nodule", "--sensitivity", "0.9"});
  for (const char* file : {"model.safetensors", "recipe.toml", "history.csv", "metrics.json", "predictions.csv",
                           "report.html", "split.csv", "plots/roc.svg"}) {
    CHECK_MESSAGE(fs::exists(fs::path(run) / file), file);
  }
  CHECK(trained["count"] == 9);
  CHECK(table_in(work / "run/history.csv").size() == 3);
  CHECK(contains(read_file(work / "run/recipe.toml"), "model = \"efficientnet_b0\""));

  for (const std::string& data : {test, work.data(), run + "/split.csv"}) {
    const auto scored = run_for_json({"eval", run, data, "--device", "cpu"});
    for (const char* key : {"accuracy", "count", "classes", "confusion", "log_loss", "at_threshold"})
      CHECK(scored.at(key) == trained.at(key));
  }
  const auto everything = run_for_json({"eval", run, work.data(), "--all-splits", "--out", work / "scores"});
  CHECK(everything["count"] == 39);
  CHECK(everything["unseen"]["count"] == 9);
  CHECK(table_in(work / "scores/predictions.csv").size() == 40);

  const auto predicted =
      run_for_json({"predict", run + "/model.safetensors", test, "--heatmaps", work / "maps", "--device", "cpu"});
  const std::vector<CsvRow> rows = table_in(work / "run/predictions.csv");
  REQUIRE(predicted.size() == 9);
  for (size_t i = 0; i < 9; ++i) {
    CHECK(predicted[i]["path"] == rows[i + 1].cells[0]);
    CHECK(predicted[i]["label"] == rows[i + 1].cells[2]);
    CHECK(predicted[i]["probabilities"]["clear"].get<double>() == doctest::Approx(std::stod(rows[i + 1].cells[3])));
    CHECK(predicted[i]["flagged"].is_boolean());
    CHECK(read_image(predicted[i]["heatmap"].get<std::string>()).width == 256);
    if (!predicted[i]["flagged"].get<bool>()) CHECK(predicted[i]["heatmap_of"] == predicted[i]["label"]);
  }
  CHECK(std::distance(fs::directory_iterator(work / "maps"), {}) == 9);
}

TEST_CASE("an image gets the same heat map in a batch as alone") {
  const Workspace work;
  run_for_json(work.small("train", "run"));
  const std::string broken = work.write("broken.png", "no picture");
  const Arguments predict{"predict", work / "run", "--device", "cpu", "--skip-unreadable", "--heatmaps"};
  const auto all = run_for_json(predict + Arguments{work / "all", broken, work.data()});
  REQUIRE(all.size() == 40);
  CHECK(!all[0].contains("heatmap"));
  std::set<std::vector<uint8_t>> distinct;
  for (const int i : {1, 20, 39}) {
    const auto alone = run_for_json(predict + Arguments{work / "alone", all[i]["path"]});
    const Image map = read_image(all[i]["heatmap"].get<std::string>());
    const auto is_near = [](int a, int b) { return std::abs(a - b) <= 1; };  // a batch may round differently
    CHECK(std::ranges::equal(map.pixels, read_image(alone[0]["heatmap"].get<std::string>()).pixels, is_near));
    distinct.insert(map.pixels);
  }
  CHECK(distinct.size() == 3);
}

TEST_CASE("a run's recipe and split give the same model again") {
  const Workspace work;
  run_for_json(work.small("train", work.data() + "/train", "first") +
               Arguments{"--test-fraction", "0.2", "--seed", "5"});
  run_for_json({"train", work / "first/split.csv", "--recipe", work / "first/recipe.toml", "--out", work / "second"});
  CHECK((read_file(work / "first/model.safetensors") == read_file(work / "second/model.safetensors")));
}

TEST_CASE("crossval scores each image once, and an external set") {
  const Workspace work;
  fs::rename(work / "data/test/clear", work / "data/test/healthy");
  const auto result =
      run_for_json(work.small("crossval", work.data() + "/train", "run") +
                   Arguments{"--folds", "3", "--external", work.data() + "/test", "--map", "healthy=clear"});
  CHECK(result["external"]["ensemble"]["count"] == 9);
  CHECK(result["external"]["best_fold"]["count"] == 9);

  const std::vector<CsvRow> rows = table_in(work / "run/predictions.csv");
  CHECK(Arguments(rows[0].cells.begin(), rows[0].cells.begin() + 4) == Arguments{"path", "label", "predicted", "fold"});
  std::set<std::string> paths;
  double correct = 0;
  for (size_t i = 1; i < rows.size(); ++i) {
    paths.insert(rows[i].cells[0]);
    correct += rows[i].cells[1] == rows[i].cells[2] ? 1 : 0;
  }
  CHECK(rows.size() == 31);
  CHECK(paths.size() == 30);
  CHECK(result["accuracy"].get<double>() == doctest::Approx(correct / 30));
  CHECK(run_for_json({"eval", work / "run/fold-2", work.data() + "/train"})["unseen"]["count"] == 10);
  CHECK(run_for_json({"eval", work / "run", work.data() + "/train"})["unseen"]["count"] == 10);
}

TEST_CASE("a seed of several, or a row of a sweep, is the run that it would be alone") {
  const Workspace work;
  run_for_json(work.small("train", "alone") + Arguments{"--seed", "1"});
  run_for_json(work.small("train", "seeds") + Arguments{"--seeds", "2"});
  const auto sweep =
      run_for_json(work.small("sweep", "sweep") +
                   Arguments{"--seed", "1", "--vary", "size=48,32", "--vary", "classes=[\"clear\",\"nodule\"],[]"});
  const std::string model = read_file(work / "alone/model.safetensors");
  CHECK((read_file(work / "seeds/seed-1/model.safetensors") == model));
  CHECK((read_file(work / "sweep/row-4/model.safetensors") == model));
  CHECK(sweep["rows"].size() == 4);
}

TEST_CASE("odd names stay text, and no file or patient reaches the report or the model") {
  const Workspace work;
  const Arguments classes{"<b>é, \"x\"", "=1+1", "plain"};
  CsvWriter manifest;
  manifest.text("path").text("label").text("patient").end_row();
  int number = 0;
  for (const auto& entry : fs::recursive_directory_iterator(work.data())) {
    if (!entry.is_regular_file()) continue;
    const fs::path copy = work / ("SECRETFILE-" + std::to_string(number) + ".png");
    fs::copy_file(entry.path(), copy);
    manifest.text(copy.string()).text(classes[number % 3]).text("SECRETNAME" + std::to_string(number / 2)).end_row();
    ++number;
  }
  const auto result = run_for_json(work.small("train", work.write("SECRETSET.csv", manifest.str()), "run") +
                                   Arguments{"--test-fraction", "0.3"});
  CHECK(result["classes"] == classes);
  for (const char* file : {"report.html", "model.safetensors", "plots/roc.svg"}) {
    const std::string bytes = read_file(work / "run" / file);
    CHECK_MESSAGE(!contains(bytes, "SECRET"), file);
    CHECK_MESSAGE(!contains(bytes, work.path().string()), file);
  }
  CHECK(!contains(read_file(work / "run/report.html"), "<b>é"));
  CHECK(!contains(read_file(work / "run/predictions.csv"), ",=1+1"));
  CHECK(!contains(read_file(work / "run/split.csv"), "SECRETNAME"));
  CHECK(run_for_json({"predict", work / "run", work / "SECRETFILE-0.png"})[0]["probabilities"].contains(classes[0]));
}

TEST_CASE("unreadable files are named by every command, or skipped and listed") {
  const Workspace work;
  work.write("data/train/clear/empty.png", "");
  work.write("data/test/clear/text.jpg", "not a picture");
  const Outcome refused = run_command(work.small("train", "run"));
  CHECK(refused.status == 1);
  CHECK((contains(refused.err, "empty.png") && contains(refused.err, "text.jpg")));
  CHECK(!fs::exists(work / "run"));
  CHECK(run_for_json(work.small("train", "run") + Arguments{"--skip-unreadable"})["unreadable"].size() == 2);
  for (const std::string command : {"eval", "predict"})
    check_refusal({command, work / "run", work.data() + "/test"}, 1, "text.jpg");
  CHECK(run_for_json({"eval", work / "run", work.data(), "--skip-unreadable"})["unreadable"].size() == 1);
  CHECK(run_for_json({"predict", work / "run", work.data() + "/test/clear", "--skip-unreadable"})
            .back()
            .contains("error"));
  CHECK(contains(run_for_json({"audit", work.data()}).dump(), "empty.png"));
}

TEST_CASE("small and awkward sets train") {
  const Workspace work({.train_per_class = 3, .test_per_class = 1, .size = 32});
  CHECK(run_for_json(work.small("train", "short") + Arguments{"--batch-size", "64"})["count"] == 3);
  run_for_json(work.small("train", "odd") +
               Arguments{"--validation-fraction", "0", "--hidden", "4", "--head-batch-norm"});
  const Workspace single({.train_per_class = 1, .test_per_class = 1, .size = 32});
  run_for_json(single.small("train", single.data() + "/train", "run"));
  CHECK(run_for_json({"eval", single / "run", single.data()})["count"] == 3);

  fs::rename(single / "data/test/clear", single / "data/test/other");
  check_refusal({"eval", single / "run", single.data()}, 1, "other is not a class of this model");
}

TEST_CASE("wrong usage has status 2 and a suggestion, and failure has status 1") {
  const Workspace work;
  check_refusal({"trian"}, 2, "Did you mean train?");
  check_refusal({"train"}, 2, "DATA is required");
  check_refusal({"train", work.data(), "--epocs", "3"}, 2, "Did you mean --epochs?");
  check_refusal({"train", work.data(), "--batch-size", "0"}, 2, "batch_size must be from 1");
  check_refusal({"train", work.data(), "--recipe", work.write("r.toml", "optimiser = 'sgd'")}, 2,
                "Did you mean optimizer?");
  check_refusal({"sweep", work.data()}, 2, "--vary");
  check_refusal(work.small("train", "run") + Arguments{"--sensitivity", "0.9"}, 2, "--positive");
  check_refusal(work.small("train", "run") + Arguments{"--positive", "covid"}, 2, "covid");
  check_refusal(work.small("train", "run") + Arguments{"--classes", "clear,nodule,opactiy", "--external", work.data()},
                2, "opactiy");
  check_refusal({"eval", work / "absent", work.data()}, 1, "absent");

  const ScopedVariable cache("HF_HUB_CACHE", work / "cache"), offline("HF_HUB_OFFLINE", "1");
  check_refusal({"train", work.data(), "--out", work / "run"}, 1, "--weights");
  CHECK(!fs::exists(work / "run"));
}

TEST_CASE("a fetched model serves without the hub") {
  if (!hub_has("timm/efficientnet_b0.ra_in1k")) return;
  const Workspace work;
  const std::string file = run_for_json({"fetch", "--to", work / "stick"})[0]["file"];
  const ScopedVariable cache("HF_HUB_CACHE", work / "cache"), offline("HF_HUB_OFFLINE", "1");
  CHECK(run_for_json({"train", work.data(), "--out", work / "run", "--weights", file, "--size", "32", "--epochs",
                      "1"})["count"] == 9);
  CHECK(run_for_json({"predict", file, work.data() + "/test/clear"})[0]["probabilities"].contains("goldfish"));
}

TEST_CASE("bash completes commands, flags and their values") {
  const TemporaryFolder folder;
  const std::string script = folder.write("completion", run_command({"completion", "bash"}).out);
  const auto complete = [&](const std::string& words, int position) {
    const std::string command = "bash -c '. " + script + "; COMP_WORDS=(effnet " + words +
                                "); COMP_CWORD=" + std::to_string(position) + "; _effnet; echo ${COMPREPLY[*]}' > " +
                                (folder / "out").string();
    REQUIRE(std::system(command.c_str()) == 0);
    return read_file(folder / "out");
  };
  CHECK(complete("cro", 1) == "crossval\n");
  CHECK(complete("bench step --ba", 3) == "--batch-size\n");
  CHECK(complete("train data --optimizer rms", 4) == "rmsprop rmsprop_tf\n");
  CHECK(complete("train data --recipe b4", 4) == "b4-tenfold\n");
}

TEST_CASE("bench step, info, recipe and demo") {
  for (const char* job : {"train", "infer"}) {
    const auto timing = run_for_json({"bench", "step", "--model", "efficientnet_b0", "--size", "32", "--batch-size",
                                      "2", "--job", job, "--seconds", "0"});
    CHECK(timing["ms"] > 0);
    CHECK(timing["peak_mib"] > 0);
  }
  CHECK(contains(run_for_json({"info"})["models"].get<std::string>(), "efficientnet_b7"));
  CHECK(contains(run_command({"recipe"}).out, "b4-tenfold"));
  CHECK(contains(run_command({"recipe", "b0-smoothed"}).out, "label_smoothing = 0.11"));

  const TemporaryFolder folder;
  const Outcome demo = run_command(
      {"demo", "--out", folder / "demo", "--weights", "none", "--width", "0.25", "--size", "32", "--epochs", "1"});
  CHECK(demo.status == 0);
  CHECK(contains(demo.err, "synthetic"));
  CHECK(fs::exists(folder / "demo/run/report.html"));
}

TEST_CASE("check compares the CPU's fused kernels with their twins") {
  const nlohmann::json result =
      run_for_json({"check", "--device", "cpu", "--width", "0.5", "--size", "64", "--batch-size", "4"});
  CHECK(result["passed"] == true);
  REQUIRE(result["checks"].size() == 2);
  CHECK(result["checks"][0]["comparisons"][2]["difference"] > 0);
  CHECK(result["checks"][0]["step_ms"] > 0);
}
