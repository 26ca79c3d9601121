#include "effnet/data/dataset/csv.h"
#include "effnet/data/image/hsv_statistics.h"
#include "effnet/tensor/io/safetensors.h"
#include "effnet/tests/apps/cli/command.h"

using namespace effnet;
using namespace effnet::testing;
namespace fs = std::filesystem;

namespace {

// The HSV statistics beside the features of a tiny network.
Arguments joined_features() {
  return {"--features", "hsv,efficientnet_b0",
          "--weights",  "none",
          "--width",    "0.25",
          "--depth",    "0.1",
          "--size",     "32",
          "--device",   "cpu"};
}

}  // namespace

TEST_CASE("features writes the same table as CSV, safetensors and JSON") {
  const Workspace work;
  const Arguments command = Arguments{"features", work.data()} + joined_features();
  CHECK(run_for_json(command + Arguments{"--out", work / "f.safetensors"})["count"] == 39);
  run_for_json(command + Arguments{"--out", work / "f.csv"});
  CHECK((run_command(command).out == read_file(work / "f.csv")));

  SafetensorsFile file(work / "f.safetensors");
  const Tensor features = file.read("features");
  const std::vector<CsvRow> rows = parse_csv(read_file(work / "f.csv"));
  REQUIRE(features.shape() == Shape{39, 18 + 320});
  REQUIRE(rows.size() == 40);
  CHECK(rows[0].cells[4] == "hue_mean");
  CHECK(rows[0].cells.back() == "efficientnet_b0_319");
  std::vector<float> last;
  for (size_t j = 4; j < rows[39].cells.size(); ++j) last.push_back(std::strtof(rows[39].cells[j].c_str(), nullptr));
  CHECK(std::equal(last.begin(), last.end(), features.data() + 38 * 338));
  CHECK((run_for_json(command)["features"][38] == last));
  CHECK(nlohmann::json::parse(file.metadata().at("paths"))[38] == rows[39].cells[0]);
  CHECK(std::ranges::equal(hsv_statistics(read_image(rows[39].cells[0])), std::span(last).first(18)));

  check_refusal(command + Arguments{"--out", work / "f.csv"}, 1, "exists already");
  check_refusal(command + Arguments{"--out", work / "f.txt"}, 2, ".csv or .safetensors");
}

TEST_CASE("a classical run holds its backbone, and eval and predict agree with it") {
  const Workspace work;
  run_for_json(work.small("train", "network"));
  const std::string run = work / "run";
  const auto fitted = run_for_json({"classical",     work.data(),
                                    "--out",         run,
                                    "--classifier",  "gaussian_process",
                                    "--features",    "efficientnet_b0,hsv",
                                    "--weights",     work / "network",
                                    "--width",       "0.25",
                                    "--depth",       "0.1",
                                    "--positive",    "nodule",
                                    "--sensitivity", "0.9",
                                    "--device",      "cpu"});
  CHECK((read_file(work / "run/split.csv") == read_file(work / "network/split.csv")));
  // The network has seen the pictures of this run's test split.
  const auto leaky = run_for_json({"classical", work.data() + "/train", "--test-fraction", "0.2", "--out",
                                   work / "leaky", "--classifier", "svm", "--weights", work / "network"});
  CHECK(leaky["unseen"]["count"] == 0);
  fs::remove_all(work / "network");

  const auto scored = run_for_json({"eval", run, work.data(), "--device", "cpu"});
  for (const char* key : {"accuracy", "count", "classes", "confusion"}) CHECK(scored.at(key) == fitted.at(key));
  CHECK(run_for_json({"eval", run, work.data(), "--all-splits"})["unseen"]["count"] == 9);
  const auto predicted =
      run_for_json({"predict", run + "/model.safetensors", work.data() + "/test", "--device", "cpu"});
  const std::vector<CsvRow> rows = parse_csv(read_file(work / "run/predictions.csv"));
  REQUIRE(predicted.size() == 9);
  for (size_t i = 0; i < 9; ++i) {
    CHECK(predicted[i]["probabilities"]["clear"].get<double>() ==
          doctest::Approx(std::stod(rows[i + 1].cells[3])).epsilon(1e-4));
    CHECK(predicted[i]["flagged"].is_boolean());
  }
  check_refusal({"predict", run, work.data(), "--heatmaps", work / "maps"}, 2,
                "gaussian_process on efficientnet_b0+hsv");
  check_refusal({"train", work.data(), "--weights", run, "--out", work / "tuned"}, 1, "holds a classical classifier");

  SafetensorsFile file(work / "run/model.safetensors");
  for (const auto& [pictures, part] :
       {std::pair{R"({"version":1,"classes":["a","b"],"size":32,"features":["efficientnet_b0","hsv"]})",
                  "2 class names"},
        {R"({"version":1,"classes":["a","b","c"],"size":32,"features":["hsv"]})", "does not fit 18 features"},
        {R"({"version":1,"classes":["a","b","c"],"size":1e9,"features":["hsv"]})", "size is out of range"},
        {R"({"version":1})", "is damaged"}}) {
    Metadata metadata = file.metadata();
    metadata["pictures"] = pictures;
    write_safetensors(work / "lying.safetensors", file.read_all(), metadata);
    check_refusal({"predict", work / "lying.safetensors", work.data()}, 1, part);
  }
}

TEST_CASE("classical compares all classifiers, and resumes") {
  const Workspace work;
  const Arguments command{"classical", work.data(), "--out", work / "all"};
  const auto all = run_for_json(command + Arguments{"--recipe", "hsv-statistics", "--size", "32"});
  CHECK(all["rows"].size() >= 10);  // two more with XGBoost
  CHECK(run_for_json({"eval", work / "all", work.data()})["confusion"] == all["confusion"]);
  const std::string predictions = read_file(work / "all/predictions.csv");
  fs::remove_all(work / "all/row-7");
  run_for_json(command + Arguments{"--resume"});
  CHECK((read_file(work / "all/predictions.csv") == predictions));
}

TEST_CASE("a sweep goes on without a classifier that cannot take so many images") {
  const TemporaryFolder work;
  for (int i = 0; i < 10'200; ++i) {
    const std::string pixels = std::to_string(10'000 + i);
    work.write("many/" + std::to_string(i % 2) + "/" + pixels + ".pgm", "P5 5 1 255 " + pixels);
  }
  const Arguments command{"classical",         work / "many",           "--features", "hsv",         "--size", "8",
                          "--no-group-copies", "--validation-fraction", "0.01",       "--classifier"};
  const auto both = run_for_json(command + Arguments{"gaussian_process,naive_bayes", "--out", work / "both"});
  CHECK(both["best"] == "classifier=naive_bayes");
  CHECK(contains(both["notes"].dump(), "Left out classifier=gaussian_process"));
  CHECK((read_file(work / "both/model.safetensors") == read_file(work / "both/row-2/model.safetensors")));
  check_refusal(command + Arguments{"gaussian_process", "--out", work / "alone"}, 1, "at most 10000");
}

TEST_CASE("a classifier is a recipe key, for crossval and sweep too") {
  const Workspace work;
  const Arguments svm = joined_features() + Arguments{"--classifier", "svm"};
  CHECK(run_for_json(Arguments{"crossval", work.data(), "--out", work / "folds", "--folds", "3"} + svm)["count"] == 39);

  // Each row must get the features of its own settings, and not those that the row before left.
  run_for_json(Arguments{"sweep", work.data(), "--out", work / "rows", "--vary", "size=24,32", "--vary", "seed=0,1"} +
               svm);
  run_for_json(Arguments{"train", work.data(), "--out", work / "one", "--seed", "1", "--split-seed", "0"} + svm);
  CHECK((read_file(work / "rows/row-4/model.safetensors") == read_file(work / "one/model.safetensors")));

  const Arguments train{"train", work.data(), "--out", work / "refused"};
  check_refusal(train + Arguments{"--features", "hsv"}, 2, "Choose one with --classifier");
  check_refusal(train + svm + Arguments{"--balance", "weights"}, 2, "balance is for networks");
  check_refusal(train + Arguments{"--classifier", "svm", "--features", "hvs"}, 2, "hvs");
  check_refusal({"classical", work.data(), "--out", work / "refused", "--classifier", "svm,lasso"}, 2,
                "no classifier lasso");
  CHECK(!fs::exists(work / "refused"));
}

TEST_CASE("a sweep over whole recipes compares a network with a classifier, and flags override them") {
  const Workspace work;
  const std::string network =
      work.write("network.toml", "weights = 'none'\nwidth = 0.25\ndepth = 0.1\nepochs = 1\nlr = 1e-5");
  const auto sweep =
      run_for_json({"sweep", work.data(), "--out", work / "both", "--vary", "recipe=hsv-statistics," + network,
                    "--size", "32", "--lr", "1e-3", "--device", "cpu"});
  REQUIRE(sweep["rows"].size() == 2);
  for (const auto& row : sweep["rows"]) CHECK(row["seconds"] > 0);
  CHECK(contains(read_file(work / "both/row-1/recipe.toml"), "classifier = \"random_forest\""));
  CHECK(contains(read_file(work / "both/row-1/recipe.toml"), "size = 32"));
  CHECK(contains(read_file(work / "both/row-2/recipe.toml"), "\nlr = 0.001"));
  CHECK(contains(read_file(work / "both/report.html"), "recipe=hsv-statistics"));
  CHECK(!contains(read_file(work / "both/report.html"), "network.toml"));
}
