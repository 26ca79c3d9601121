// effnet against PyTorch and the libraries built on it. Each test has its twin in tests/reference/make_reference.py.
#include <fmt/core.h>

#include "effnet/layers/modules/batch_norm.h"
#include "effnet/layers/modules/convolution.h"
#include "effnet/layers/ops/loss.h"
#include "effnet/models/backbones/registry.h"
#include "effnet/models/model.h"
#include "effnet/models/weights/tensor_names.h"
#include "effnet/optim/optimizer.h"
#include "effnet/tensor/io/safetensors.h"
#include "effnet/tests/models/reference.h"
#include "effnet/tests/support/tensors.h"

namespace effnet::testing {
namespace {

// For the last scale of each block of a deep network. Otherwise its values double with every block.
constexpr float kQuietBranch = 0.125F;

void check_published_logits(const std::string& name, int size) {
  if (!hub_has(name)) return;
  const Model model = open_model(name);
  const Tensor images = formula_images(1, size), expected = reference(name);
  const auto check = [&](const std::string& way) {
    CHECK_MESSAGE(largest_difference((*model.network)(images), expected) < 1e-4, way);
  };
  check("fused");
  const NoGrad inference;
  check("folded");
  const Fusion twins(Device::cpu(), false);
  check("unfused");
}

// Weights that depend on their names, in a file under that library's names: any wrong name changes the logits.
Model open_formula_weights(const std::string& backbone, Naming naming, float branch_scale = 1) {
  const SkipInitialization unset;
  const std::vector<Parameter> tensors = Classifier({.backbone = backbone, .classes = 5}).tensors();
  std::vector<std::string> names;
  names.reserve(tensors.size());
  for (const Parameter& tensor : tensors) names.push_back(tensor.name);
  const auto theirs = translate_names(names, naming);
  NamedTensors state;
  for (const Parameter& tensor : tensors) {
    state[theirs.at(tensor.name)] = formula_weight(theirs.at(tensor.name), tensor.file_shape()) *
                                    (tensor.name.ends_with("bn3.weight") ? branch_scale : 1);
  }
  const TemporaryFolder folder;
  const std::string file = folder / ((naming == Naming::timm ? backbone : "weights") + ".safetensors");
  write_safetensors(file, state);
  return open_model(file);
}

NamedTensors gradients_and_statistics(const Module& module, int64_t most_values = INT64_MAX) {
  NamedTensors results;
  for (const Parameter& tensor : module.tensors()) {
    if (tensor.tensor.size() > most_values) continue;
    results[tensor.name] = tensor.to_file_layout(tensor.is_buffer ? tensor.tensor : tensor.tensor.grad());
  }
  return results;
}

// With one image the statistics are the stored ones, and with more they are the batch's.
void check_other_gradients(const std::string& backbone, double floor = 0) {
  const std::vector<float> input = reference(backbone + "/images").values();
  const auto number = static_cast<int>(input[0]), count = static_cast<int>(input[1]), size = static_cast<int>(input[2]);
  const SkipInitialization unset;
  Classifier network({.backbone = backbone, .classes = 3});
  load_formula_weights(network);
  for (Parameter& tensor : network.tensors()) {
    if (tensor.name.ends_with("bn3.weight")) tensor.tensor.copy_from(tensor.tensor * kQuietBranch);
  }
  network.train(count > 1);
  const Tensor logits = network(formula(fmt::format("images{}", number), {count, size, size, 3}));
  logits.backward(formula("logits_grad", logits.shape()));
  CHECK(largest_difference(logits, reference(backbone + "/logits")) < 1e-4);
  check_sketches(backbone + "/gradients_and_statistics", gradients_and_statistics(network, 50'000), 1e-4, floor);
}

void check_op(const std::string& name, Module&& op, Device device) {
  load_formula_weights(op);
  op.to(device);
  Tensor x = formula("x", {2, 9, 8, 4}).to(device).set_requires_grad();
  const Tensor y = op(x);
  y.backward(formula("y_grad", y.shape()).to(device));
  NamedTensors results = gradients_and_statistics(op);
  results.insert({{"x", x.grad()}, {"y", y}});
  check_sketches("op/" + name, results, 3e-6);
}

template <class Kind, class Options>
void check_optimizer(const std::string& name, Options options) {
  Sequential network;
  network.append(Linear({.in = 6, .out = 8}));
  network.append(Lambda(silu));
  network.append(BatchNorm({.channels = 8}));
  network.append(Linear({.in = 8, .out = 3}));
  load_formula_weights(network);
  options.weight_decay = 0.1;
  Kind optimizer(network.parameters(), options);
  for (int step = 0; step < 10; ++step) {
    if (step == 5) optimizer.set_learning_rate(optimizer.learning_rate() / 2);
    optimizer.zero_grad();
    cross_entropy(network(formula(fmt::format("batch{}", step), {9, 6})), Tensor::labels({0, 1, 2, 0, 1, 2, 0, 1, 2}))
        .backward();
    optimizer.step();
  }
  NamedTensors moves = network.state();
  for (auto& [key, tensor] : moves) tensor = tensor - formula_weight(key, tensor.shape());
  check_sketches("optimizer/" + name, moves, 2e-5);
}

}  // namespace

TEST_CASE("the published B0 gives timm's logits") { check_published_logits("timm/efficientnet_b0.ra_in1k", 224); }

TEST_CASE("the published B4 gives timm's logits") { check_published_logits("timm/efficientnet_b4.ra2_in1k", 320); }

TEST_CASE("the published TensorFlow B0 gives timm's logits at an odd size") {
  check_published_logits("timm/tf_efficientnet_b0.ns_jft_in1k", 171);
}

TEST_CASE("the published V2-B0, V2-S and Lite0 give timm's logits") {
  check_published_logits("timm/tf_efficientnetv2_b0.in1k", 171);
  check_published_logits("timm/tf_efficientnetv2_s.in21k_ft_in1k", 130);
  check_published_logits("timm/efficientnet_lite0.ra_in1k", 224);
}

TEST_CASE("the published ResNets give timm's logits") {
  for (const char* name : {"timm/resnet18.a1_in1k", "timm/resnet50.a1_in1k"}) check_published_logits(name, 113);
}

// They are 330 MB, so this runs only with --no-skip.
TEST_CASE("the published Inception networks give timm's logits" * doctest::skip()) {
  for (const char* name : {"timm/inception_v3.tv_in1k", "timm/inception_resnet_v2.tf_in1k"})
    check_published_logits(name, 113);
}

TEST_CASE("the small CNN, the ResNets and the Inception networks have timm's logits and gradients") {
  for (const char* name : {"small_cnn", "resnet18", "resnet50", "resnet101", "inception_v3", "inception_resnet_v2"}) {
    check_other_gradients(name);
  }
}

TEST_CASE("V2 and Lite have timm's logits and gradients") {
  for (const bool fused : {true, false}) {
    const Fusion fusion(Device::cpu(), fused);
    // A bias that only a batch norm follows has no gradient at all, but for rounding.
    check_other_gradients("tf_efficientnetv2_b0", /*floor=*/2e-5);
    check_other_gradients("efficientnet_lite0");
  }
}

TEST_CASE("every EfficientNet has timm's parameter count") {
  const SkipInitialization unset;
  for (const KnownBackbone& known : known_backbones()) {
    if (!known.family || known.from_scratch) continue;
    int32_t expected = 0;
    reference(known.name + "/parameters").download(&expected);
    CHECK_MESSAGE(Classifier({.backbone = known.name, .classes = 1000}).parameter_count() == expected, known.name);
  }
}

TEST_CASE("a bare file of V2 or Lite is told from its relatives") {
  for (const char* name :
       {"tf_efficientnetv2_b0", "tf_efficientnetv2_b1", "efficientnet_lite0", "tf_efficientnet_lite2"}) {
    const Model model = open_formula_weights(name, Naming::timm);
    CHECK(model.network->architecture().backbone == name);
    CHECK((model.preprocessing.mean[0] == 0.5F) == known_backbone(name).signed_pixels);
  }
}

TEST_CASE("torchvision's V2 gives torchvision's logits") {
  const Model model = open_formula_weights("efficientnetv2_s", Naming::torchvision, kQuietBranch);
  CHECK(model.preprocessing.size == 384);
  CHECK(relative_error((*model.network)(formula_images(2, 64)), reference("torchvision_v2")) < 1e-4);
}

TEST_CASE("a file with torchvision's names gives torchvision's logits") {
  const Model model = open_formula_weights("efficientnet_b1", Naming::torchvision);
  CHECK(model.network->architecture().backbone == "efficientnet_b1");
  CHECK(largest_difference((*model.network)(formula_images(2, 64)), reference("torchvision")) < 1e-5);
}

TEST_CASE("a file with transformers' names gives transformers' logits") {
  const Model model = open_formula_weights("efficientnet_b1", Naming::transformers);
  CHECK(model.network->architecture().backbone == "tf_efficientnet_b1");
  CHECK(largest_difference((*model.network)(formula_images(2, 64)), reference("transformers")) < 1e-5);
}

TEST_CASE("a small EfficientNet has timm's gradients and running statistics") {
  for (const std::string backbone : {"efficientnet_b0", "tf_efficientnet_b0"}) {
    for (const std::string statistics : {"batch", "frozen"}) {
      for (const bool fused : {true, false}) {
        CAPTURE(fused);
        const Fusion fusion(Device::cpu(), fused);
        Classifier network({.backbone = backbone, .width = 0.25, .depth = 1.1, .classes = 3});
        load_formula_weights(network);
        for (BatchNorm* norm : network.find_all<BatchNorm>()) norm->freeze_statistics(statistics == "frozen");
        const Tensor logits = network(formula_images(4, 70));
        cross_entropy(logits, Tensor::labels({0, 2, 1, 2}), {.smoothing = 0.1F}).backward();
        const std::string name = fmt::format("{}/{}/", backbone, statistics);
        CHECK(largest_difference(logits, reference(name + "logits")) < 1e-4);
        check_sketches(name + "gradients_and_statistics", gradients_and_statistics(network), 1e-3, 1e-5);
      }
    }
  }
}

TEST_CASE("convolutions and pooling have PyTorch's values and gradients") {
  for (const Device device : {Device::reference(), Device::cpu()}) {
    CAPTURE(device.name());
    check_op("conv_3x3", Conv2d({.in = 4, .out = 6, .kernel = 3, .bias = true}), device);
    check_op("conv_5x5_same",
             Conv2d({.in = 4, .out = 6, .kernel = 5, .stride = 2, .padding = Padding::same, .bias = true}), device);
    check_op("conv_1x7", Conv2d({.in = 4, .out = 6, .kernel = {1, 7}, .bias = true}), device);
    check_op("conv_1x1", Conv2d({.in = 4, .out = 6, .bias = true}), device);
    check_op("depthwise", DepthwiseConv2d({.channels = 4, .stride = 2}), device);
    check_op("max_pool", Lambda([](const Tensor& x) { return max_pool(x, {3, 2}); }), device);
    check_op("average_pool", Lambda([](const Tensor& x) { return average_pool(x, {3, 2}); }), device);
    check_op("average_pool_with_padding", Lambda([](const Tensor& x) {
               return average_pool(x, {3, 1}, true);
             }),
             device);
    check_op("global_average_pool", Lambda(global_average_pool), device);
  }
}

TEST_CASE("the losses have PyTorch's values and gradients") {
  const auto check = [](const std::string& name, const auto& loss_of, const LossOptions& options) {
    Tensor logits = formula("logits", {6, 4}, -4, 4).set_requires_grad();
    const Tensor loss = loss_of(logits, Tensor::labels({0, 3, 1, 1, 2, 0}), options);
    loss.backward();
    check_sketches("loss/" + name, {{"loss", loss}, {"logits", logits.grad()}}, 3e-6);
  };
  const LossOptions options{.smoothing = 0.11F, .class_weights = Tensor::from({4}, {0.5F, 2, 1, 3})};
  check("cross_entropy", cross_entropy, {});
  check("smoothed_weighted", cross_entropy, options);
  check("sigmoid", sigmoid_cross_entropy, options);
  check("squared_error", softmax_squared_error, options);
}

TEST_CASE("ten steps of each optimizer are PyTorch's") {
  check_optimizer<Sgd>("sgd", Sgd::Options{.learning_rate = 0.1});
  check_optimizer<Sgd>("momentum", Sgd::Options{.learning_rate = 0.1, .momentum = 0.9});
  check_optimizer<Sgd>("nesterov", Sgd::Options{.learning_rate = 0.1, .momentum = 0.9, .nesterov = true});
  check_optimizer<Sgd>("clipped", Sgd::Options{.learning_rate = 0.1, .momentum = 0.9, .max_gradient_norm = 1});
  check_optimizer<Adam>("adam", AdamOptions{.learning_rate = 0.01});
  check_optimizer<AdamW>("adamw", AdamOptions{.learning_rate = 0.01});
  check_optimizer<RmsProp>("rmsprop", RmsProp::Options{.learning_rate = 0.01, .momentum = 0.9});
  check_optimizer<RmsProp>("rmsprop_tf", RmsProp::Options{.learning_rate = 0.01,
                                                          .alpha = 0.9,
                                                          .epsilon = 1e-3,
                                                          .momentum = 0.9,
                                                          .variant = RmsProp::Variant::tensorflow});
}

}  // namespace effnet::testing
