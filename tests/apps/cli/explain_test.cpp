#include "effnet/tests/apps/cli/command.h"

using namespace effnet;
using namespace effnet::testing;

TEST_CASE("explain counts and scales a backbone without its weights") {
  const TemporaryFolder empty_cache;
  const ScopedVariable cache("HF_HUB_CACHE", empty_cache.path()), offline("HF_HUB_OFFLINE", "1");
  const auto b0 = run_for_json({"explain", "efficientnet_b0", "--no-time"});
  CHECK(b0["total"]["parameters"] == 5'288'548);
  CHECK(b0["stages"].size() == 7);
  CHECK(b0["layers"].size() == 19);
  CHECK(!b0["total"].contains("ms"));

  const auto scaled = run_for_json({"explain", "--phi", "2", "--no-time"});
  CHECK(scaled["size"] == 296);
  CHECK(scaled["total"] ==
        run_for_json({"explain", "--width", "1.21", "--depth", "1.44", "--size", "296", "--no-time"})["total"]);
  CHECK(contains(run_command({"explain", "efficientnet_b4", "--no-time"}).out, "B4 takes --size 380"));

  check_refusal({"explain", "efficientnet_b3", "--phi", "1"}, 2, "--phi scales B0");
  check_refusal({"explain", "--phi", "1", "--width", "2"}, 2, "Leave out either");
  check_refusal({"explain", "--phi", "nan"}, 2, "must be from");
  check_refusal({"explain", "efficientnet_b0", "--model", "resnet18"}, 2, "Leave one out");
}

TEST_CASE("explain times training where the last feature map is one pixel") {
  const auto tiny = run_for_json({"explain", "--width", "0.25", "--size", "32", "--job", "train", "--device", "cpu"});
  CHECK(tiny["total"]["ms"] > 0);
}

TEST_CASE("explain follows an image, and overwrites nothing unasked") {
  const Workspace work;
  REQUIRE(run_command(work.small("train", "run")).status == 0);
  const std::string run = work / "run", page = work / "page.html";
  const std::string image = std::filesystem::directory_iterator(work / "data/test/clear")->path();

  const auto explained = run_for_json({"explain", run, image, "--out", page, "--device", "cpu"});
  const auto predicted = run_for_json({"predict", run, image, "--device", "cpu"})[0];
  CHECK(explained["label"] == predicted["label"]);
  CHECK(explained["probability"] == predicted["probabilities"][predicted["label"].get<std::string>()]);
  CHECK(explained["total"]["ms"] > 0);
  CHECK(contains(read_file(page), "Depthwise filters"));

  write_file(page, "notes");
  check_refusal({"explain", run, image, "--out", page}, 1, "--overwrite");
  check_refusal({"explain", run, page, "--out", page, "--overwrite"}, 1, "page.html");
  check_refusal({"explain", run, image, "--width", "2"}, 2, "their own width");
  check_refusal({"explain", "resnet18", image}, 2, "has none");
  check_refusal({"explain", image}, 2, "name a model before the image");
  CHECK(read_file(page) == "notes");
  run_for_json({"explain", run, image, "--out", page, "--overwrite", "--size", "40", "--no-time"});
  CHECK(contains(read_file(page), "40 × 40 pixels"));
}

TEST_CASE("explain shows what a run changed, and does without first weights that are gone") {
  const Workspace work;
  REQUIRE(run_command(work.small("train", "first")).status == 0);
  const std::string first = work / "first",
                    image = std::filesystem::directory_iterator(work / "data/test/clear")->path();
  run_for_json({"train", work.data(), "--weights", first, "--out", work / "second", "--epochs", "1", "--seeds", "2",
                "--freeze-blocks", "2", "--device", "cpu"});
  const Arguments rest{image, "--out", work / "page.html", "--overwrite", "--no-time", "--device", "cpu"};
  const Arguments second = Arguments{"explain", work / "second"} + rest;

  const auto explained = run_for_json(second + Arguments{"--heatmap-of", "Nodule"});
  CHECK(explained["heatmap_of"] == "nodule");
  CHECK(explained["since"] == first);
  CHECK(explained["layers"][1]["change"]["weights"] == 0);
  CHECK(explained["layers"][2]["change"]["weights"] > 0);
  CHECK(contains(read_file(work / "page.html"), "No weight before block 2 has moved"));
  CHECK(!run_for_json(Arguments{"explain", first} + rest).contains("since"));  // it was trained from scratch
  check_refusal(second + Arguments{"--heatmap-of", "cat"}, 2, "which is not");

  std::filesystem::rename(first, work / "moved");
  const Outcome without = run_command(second);
  CHECK((without.status == 0 && contains(without.err, "--since")));
  CHECK(run_for_json(second + Arguments{"--since", work / "moved"})["layers"] == explained["layers"]);
}
