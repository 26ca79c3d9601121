// Weights that are not quite the network that effnet builds, and heads that are kept.
#include <algorithm>

#include "effnet/models/model.h"
#include "effnet/models/weights/description.h"
#include "effnet/tests/models/reference.h"
#include "effnet/tests/support/support.h"
#include "effnet/tests/support/tensors.h"

namespace effnet::testing {
namespace {

Tensor answers_of(const Model& model, const Tensor& images) {
  model.network->eval();
  return model.network->probabilities((*model.network)(images));
}

int place_of(const std::vector<std::string>& classes, std::string_view name) {
  const auto found = std::ranges::find(classes, name);
  return found == classes.end() ? -1 : static_cast<int>(found - classes.begin());
}

}  // namespace

TEST_CASE("timm's class names may stand in pretrained_cfg, unless they are those of an earlier head") {
  const auto classes_of = [](const std::string& count) {
    const std::string config = R"({"architecture": "efficientnet_b0", "pretrained_cfg": {"input_size": [1, 64, 64],
        "interpolation": "bicubic", "mean": [0.5], "std": [0.5], "label_names": ["a", "b", "c"]}, "num_classes": )";
    return from_hub_config(config + count + "}").value_or(ModelDescription()).classes;
  };
  CHECK(classes_of("3") == std::vector<std::string>{"a", "b", "c"});
  CHECK(classes_of("2").empty());
}

TEST_CASE("a checkpoint of timm's with one channel and one logit gives that logit's sigmoid") {
  Classifier network({.backbone = "tf_efficientnet_b0", .classes = 2});
  load_formula_weights(network);
  NamedTensors state = network.state();
  // On grey images, a stem computes what the sum of its three colours' filters would.
  state["conv_stem.weight"] = sum(state["conv_stem.weight"], {.axes = {1}, .keep = true});
  for (const char* name : {"classifier.weight", "classifier.bias"}) state[name] = slice(state[name], 0, 1, 2);
  const TemporaryFolder folder;
  write_safetensors(
      folder / "best.safetensors", state,
      {{"timm_arguments", R"({"model": "tf_efficientnet_b0.ns_jft_in1k", "img_size": 32, "mean": [0.25]})"}});

  const Model model = open_model(folder / "best.safetensors");
  CHECK(model.classes == std::vector<std::string>{"0", "1"});
  CHECK(model.preprocessing.size == 32);
  CHECK(model.preprocessing.mean == std::array{0.25F, 0.25F, 0.25F});
  const Tensor grey = slice(formula_images(2, 32), 3, 0, 1), images = concatenate({grey, grey, grey}, 3);
  network.eval();
  CHECK(largest_difference(slice(answers_of(model, images), 1, 1, 2), sigmoid(slice(network(images), 1, 1, 2))) < 1e-5);
}

TEST_CASE("weights keep their head for the same classes in any order, and only then") {
  const Model first = new_model({.architecture = {.width = 0.1, .depth = 0.2, .size = 32, .head = {.hidden = {6}}},
                                 .classes = {"a", "b", "c"},
                                 .weights = kNoWeights});
  load_formula_weights(*first.network);
  const TemporaryFolder run;
  save_model(first, run / kModelFileName);
  const auto next = [&](const std::vector<std::string>& classes, const HeadConfig& head = {}) {
    return new_model(
        {.architecture = {.head = head}, .classes = classes, .weights = run.path(), .find_class = place_of});
  };
  const Tensor images = formula_images(2, 32), before = answers_of(first, images);
  const Tensor rotated = concatenate({slice(before, 1, 2, 3), slice(before, 1, 0, 2)}, 1);
  CHECK(largest_difference(answers_of(next({"c", "a", "b"}), images), rotated) < 1e-6);
  CHECK(largest_difference(before, rotated) > 1e-3);
  CHECK(!next({"a", "b", "d"}).kept_head);
  CHECK(!next({"a", "b"}).kept_head);
  CHECK(!next({"a", "b", "c"}, {.hidden = {7}}).kept_head);
}

}  // namespace effnet::testing
