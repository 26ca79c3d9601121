// Tables in and out of predict, findings, ensembles and unfamiliar images.
#include <algorithm>

#include "effnet/data/dataset/csv.h"
#include "effnet/data/image/resize.h"
#include "effnet/models/model.h"
#include "effnet/tests/apps/cli/command.h"

namespace effnet::testing {
namespace {

// Of the three findings, the first is always flagged and the second never.
Model untrained_findings_model() {
  Model model =
      new_model({.architecture = {.width = 0.25, .depth = 0.1, .size = 64, .output = Architecture::Output::independent},
                 .classes = {"=A/B", "Mass", "Edema"},
                 .weights = kNoWeights});
  model.network->head().start(HeadStart::pytorch, 1);
  model.threshold.findings = {{"=A/B", 0.01F}, {"Mass", 0.99F}, {"Edema", 0.02F}};
  return model;
}

std::string cell_of(const std::vector<CsvRow>& rows, size_t row, const std::string& column) {
  return rows.at(row).cells.at(std::ranges::find(rows[0].cells, column) - rows[0].cells.begin());
}

}  // namespace

TEST_CASE("predict and explain name the flagged findings, and each gets its heat map") {
  const TemporaryFolder work;
  Model model = untrained_findings_model();
  model.preprocessing.fit = Fit::pad;
  const std::string file = work / kModelFileName;
  save_model(model, file);
  const Image wide = resize(draw_phantom(PhantomKind::nodule, 64, Random(1)).image, 50, 100);
  const std::string image = work.write("wide.png", encode_png(wide));
  const Arguments predict{"predict", file, image, "--device", "cpu"};

  const auto item = run_for_json(predict + Arguments{"--heatmaps", work / "maps", "--csv", work / "out.csv"})[0];
  CHECK(item["label"] == "=A/B|Edema");
  CHECK(item["findings"] == Arguments{"=A/B", "Edema"});
  CHECK(item["probabilities"].size() == 3);
  REQUIRE(item["heatmaps"].size() == 2);
  CHECK(item["heatmaps"]["=A/B"] == (work / "maps/wide.heatmap.=A%2FB.png").string());
  const Image map = read_image(work / "maps/wide.heatmap.Edema.png");
  CHECK((map.height == 128 + 34 && map.width == 256));  // enlarged, over its legend
  const std::vector<CsvRow> rows = parse_csv(read_file(work / "out.csv"));
  CHECK(cell_of(rows, 1, "predicted") == "=A/B|Edema");
  CHECK(std::stof(cell_of(rows, 1, "p_Mass")) == item["probabilities"]["Mass"].get<float>());
  CHECK(!contains(read_file(work / "out.csv"), ",=A"));
  const std::string line = run_command(predict).out;
  CHECK((contains(line, "Mass ") && contains(line, "(flagged as =A/B, Edema)")));

  const Arguments maps_of = predict + Arguments{"--heatmaps", work / "named", "--heatmap-of"};
  CHECK(run_for_json(maps_of + Arguments{"mass"})[0]["heatmaps"].size() == 1);
  CHECK(std::filesystem::exists(work / "named/wide.heatmap.Mass.png"));
  check_refusal(maps_of + Arguments{"Hernia"}, 2, "Mass or Edema");
  CHECK(run_for_json({"explain", file, image, "--no-time", "--out", work / "page.html"})["findings"] ==
        item["findings"]);

  model.threshold.findings[0].value = model.threshold.findings[2].value = 0.99F;
  save_model(model, file);
  CHECK(run_for_json(predict)[0]["label"] == "No Finding");
  CHECK(contains(run_command(predict + Arguments{"--heatmaps", work / "none"}).err, "nothing is flagged"));
}

TEST_CASE("predict reads tables without labels, and its CSV replaces no input") {
  const Workspace work({.train_per_class = 1, .test_per_class = 1, .size = 32});
  const std::string model = work / "run/model.safetensors", out = work / "out.csv";
  const std::string record = work.write("run/predictions.csv", "kept");
  save_model(untrained_findings_model(), model);
  work.write("data/broken.png", "no picture");
  for (const char* name : {"a.png", "b.png"})
    work.write(std::string("data/") + name, encode_png(draw_phantom(PhantomKind::clear, 32, Random(1)).image));
  const std::string table = work.write("list.csv", "Scan;View\r\nb.png;PA\r\nbroken.png;AP\r\na.png;PA\r\n");
  const Arguments predict{"predict", work / "run", table, "--path-column", "Scan", "--image-root", work.data()};

  const auto frontal = run_for_json(predict + Arguments{"--where", "View=PA"});
  REQUIRE(frontal.size() == 2);
  CHECK(frontal[0]["path"] == work.data() + "/b.png");
  check_refusal({"predict", model, work.data(), "--where", "View=PA"}, 2, "are for tables");

  check_refusal(predict + Arguments{"--csv", out}, 1, "broken.png");
  const std::vector<CsvRow> rows = parse_csv(read_file(out));
  REQUIRE(rows.size() == 4);
  CHECK(contains(cell_of(rows, 2, "error"), "broken.png"));
  CHECK(cell_of(rows, 2, "p_Edema").empty());
  CHECK(rows[2].cells.size() == rows[0].cells.size());
  CHECK((run_command(predict + Arguments{"--csv", "-", "--skip-unreadable"}).out == read_file(out)));

  check_refusal(predict + Arguments{"--csv", out}, 1, "exists already");
  CHECK(run_command(predict + Arguments{"--csv", out, "--overwrite", "--skip-unreadable"}).status == 0);
  for (const std::string& input : {table, model, record, work.data() + "/./a.png"}) {
    const std::string before = read_file(input);
    check_refusal(predict + Arguments{"--csv", input, "--overwrite"}, 2, "is an input");
    CHECK((read_file(input) == before));
  }
}

TEST_CASE("a cross-validated run says which model predicts, and its ensemble is the mean of its folds") {
  const Workspace work;
  run_for_json(work.small("crossval", work.data() + "/train", "run") + Arguments{"--folds", "2"});
  const auto first_of = [&](const std::string& model, const Arguments& more = {}) {
    return run_for_json(Arguments{"predict", work / model, work.data() + "/test/clear"} + more)[0];
  };
  const auto best = first_of("run"), mean = first_of("run", {"--ensemble", "--heatmaps", work / "maps"});
  CHECK(first_of("run/" + best["model"].get<std::string>())["probabilities"] == best["probabilities"]);
  CHECK(
      contains(run_command({"predict", work / "run", work.data() + "/test/clear"}).err, "--ensemble would average 2"));
  CHECK(mean["model"] == "ensemble");
  CHECK(mean.contains("heatmap"));
  const double one = first_of("run/fold-1")["probabilities"]["clear"];
  const double two = first_of("run/fold-2")["probabilities"]["clear"];
  CHECK(one != two);
  CHECK(mean["probabilities"]["clear"].get<double>() == doctest::Approx((one + two) / 2).epsilon(1e-6));

  check_refusal({"predict", work / "run/fold-1", work.data(), "--ensemble"}, 2, "several folds or seeds");
  std::filesystem::remove_all(work / "run" / (best["model"] == "fold-1" ? "fold-2" : "fold-1"));
  check_refusal({"predict", work / "run", work.data(), "--ensemble"}, 1, "fold-");
}

TEST_CASE("a classical classifier learns findings from padded and equalised pictures") {
  const Workspace work;
  std::string manifest = "path,label\n";
  for (int i = 0; i < 40; ++i) {
    Image image = draw_phantom(PhantomKind::clear, 32, Random(i)).image;
    if (i % 2 == 0) std::ranges::transform(image.pixels, image.pixels.begin(), [](int level) { return level / 4; });
    const std::string name = "scan" + std::string(1, static_cast<char>('a' + i / 26)) + static_cast<char>('a' + i % 26);
    work.write(name + ".png", encode_png(resize(image, 24, 32)));
    manifest += name + ".png," + Arguments{"Dark|Fourth", "No Finding", "Dark", "No Finding"}[i % 4] + "\n";
  }
  const std::string table = work.write("findings.csv", manifest);
  const Arguments pictures{"--features", "hsv", "--size", "32", "--fit", "pad", "--clahe", "1"};
  run_for_json(Arguments{"classical", table, "--classifier", "logistic_regression", "--test-fraction", "0.2", "--out",
                         work / "run"} +
               pictures);
  const auto predicted = run_for_json({"predict", work / "run", table});
  const std::vector<CsvRow> rows = parse_csv(read_file(work / "run/predictions.csv"));
  const auto same = std::find_if(predicted.begin(), predicted.end(),
                                 [&](const auto& item) { return item["path"] == rows.at(1).cells[0]; });
  REQUIRE(same != predicted.end());
  CHECK((*same)["probabilities"]["Dark"].get<double>() == doctest::Approx(std::stod(cell_of(rows, 1, "p_Dark"))));
  CHECK(predicted[0]["probabilities"]["Dark"] > predicted[1]["probabilities"]["Dark"]);
  CHECK(predicted[1]["findings"].is_array());

  const auto features = run_for_json(Arguments{"features", table} + pictures);
  CHECK(features["labels"][0] == std::vector{1, 1});
  CHECK(features["labels"][2] == std::vector{1, 0});
}

TEST_CASE("a trained model marks noise as unfamiliar, and not its own kind") {
  const Workspace work({.train_per_class = 30, .test_per_class = 7, .size = 32});
  run_for_json(work.small("train", "run"));
  Image noise = Image::black(32, 32, 3);
  Random random(1);
  for (uint8_t& level : noise.pixels) level = random.chance(0.5) ? 255 : 0;
  const std::string file = work.write("noise.png", encode_png(noise));
  const auto items = run_for_json({"predict", work / "run", file, work.data() + "/test"});
  REQUIRE(items[0].contains("unfamiliar"));
  CHECK(items[0]["unfamiliar"] == true);
  CHECK(std::count_if(items.begin() + 1, items.end(), [](const auto& item) { return item["unfamiliar"] == true; }) <=
        2);
  CHECK(contains(run_command({"predict", work / "run", file}).out, "(unfamiliar)"));
}

}  // namespace effnet::testing
