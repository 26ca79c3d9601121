#include "effnet/tests/apps/cli/command.h"

namespace effnet::testing {

TEST_CASE("a network other than EfficientNet trains, gives heat maps and is exported") {
  const Workspace work;
  const std::string run = work / "run", file = work / "model.onnx";
  run_for_json(
      {"train", work.data(), "--out", run, "--model", "small_cnn", "--size", "32", "--epochs", "1", "--device", "cpu"});
  const auto predicted =
      run_for_json({"predict", run, work.data() + "/test", "--heatmaps", work / "maps", "--device", "cpu"});
  CHECK(read_image(predicted.at(0)["heatmap"].get<std::string>()).width == 256);

  if (run_for_json({"info"})["onnx"] != "yes") return check_refusal({"export", run, file}, 1, "EFFNET_ONNX");
  check_refusal({"export", run, run + "/model.safetensors"}, 2, "does not end in .onnx");
  work.write("model.onnx", "precious");
  check_refusal({"export", run, file}, 2, "--overwrite");
  CHECK(read_file(file) == "precious");
  CHECK(run_for_json({"export", run, file, "--overwrite"})["classes"].size() == 3);
  CHECK(contains(read_file(file), "stage1.conv.weight"));
}

}  // namespace effnet::testing
