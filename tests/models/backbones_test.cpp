// How the backbones other than EfficientNet are made, saved and recognised. pytorch_test.cpp checks what they compute.
#include "effnet/models/model.h"
#include "effnet/tensor/io/safetensors.h"
#include "effnet/tests/support/support.h"

namespace effnet::testing {

TEST_CASE("the small CNN needs no weights and comes back from its file") {
  const Model model = new_model({.architecture = {.backbone = "small_cnn", .size = 20}, .classes = {"a", "b"}});
  CHECK(model.network->backbone().parameter_count() == 9 * (3 * 16 + 16 * 32 + 32 * 64) + 2 * (16 + 32 + 64));
  const TemporaryFolder folder;
  save_model(model, folder / kModelFileName);
  CHECK(open_model(folder.path()).network->architecture() == model.network->architecture());
  CHECK_ERROR("Train it with --model small_cnn", open_model("small_cnn"));
  CHECK_ERROR("are for small_cnn, not for resnet18",
              new_model({.architecture = {"resnet18"}, .classes = {"a", "b"}, .weights = folder.path()}));
}

TEST_CASE("the feature maps have the size that the backbone announces") {
  const NoGrad no_grad;
  const std::vector<std::pair<std::string, int>> cases{{"small_cnn", 23}, {"resnet18", 33}, {"inception_v3", 106}};
  for (const auto& [name, size] : cases) {
    Classifier network({.backbone = name, .classes = 2});
    network.eval();
    Backbone& backbone = network.backbone();
    const int side = backbone.map_size(size);
    CHECK(backbone(Tensor::zeros({1, size, size, 3})).shape() == Shape{1, side, side, backbone.channels()});
    if (name == "inception_v3") CHECK(backbone.map_size(299) == 8);
  }
}

TEST_CASE("settings that a backbone cannot follow are refused") {
  const SkipInitialization unset;
  CHECK_ERROR("inception_v3 needs an input size of at least 75, not 64",
              Classifier({.backbone = "inception_v3", .size = 64, .classes = 2}));
  CHECK_ERROR("Leave them out for resnet50", Classifier({.backbone = "resnet50", .width = 0.5, .classes = 2}));
  CHECK_ERROR("Leave them out for resnet18", Classifier({.backbone = "resnet18", .depth = 2, .classes = 2}));
}

TEST_CASE("a bare file is recognised by its tensors") {
  const TemporaryFolder folder;
  const auto path = folder / "weights.safetensors";
  const SkipInitialization unset;
  // The names alone decide, and the error about the shapes says how.
  for (const std::string name : {"resnet18", "resnet50", "resnet101", "inception_v3", "inception_resnet_v2"}) {
    NamedTensors names_only;
    for (const Parameter& tensor : Classifier({.backbone = name, .classes = 2}).tensors()) {
      names_only[tensor.name] = Tensor::zeros({2});
    }
    write_safetensors(path, names_only);
    CHECK_ERROR("(the model is " + name + ")", open_model(path));
  }

  NamedTensors state{{"AuxLogits.fc.bias", Tensor::zeros({5})}};
  for (const Parameter& tensor : Classifier({.backbone = "inception_v3", .classes = 5}).tensors()) {
    state[tensor.name] = Tensor::zeros(tensor.file_shape());
  }
  CHECK(state.contains("fc.weight"));
  write_safetensors(path, state);
  const Model model = new_model({.classes = {"a", "b"}, .weights = path});
  CHECK(model.network->architecture().backbone == "inception_v3");
  CHECK(model.preprocessing == Preprocessing{.size = 299, .mean = {0.5F, 0.5F, 0.5F}, .deviation = {0.5F, 0.5F, 0.5F}});
}

}  // namespace effnet::testing
