// What ImageClassifier adds to a network: mirror images, familiarity and ensembles.
#include "effnet/apps/study/infer/ensemble.h"
#include "effnet/apps/study/infer/familiar_images.h"
#include "effnet/apps/study/infer/grad_cam.h"
#include "effnet/apps/study/infer/inference_step.h"
#include "effnet/apps/study/infer/predict_files.h"
#include "effnet/apps/study/infer/predict_images.h"
#include "effnet/apps/study/run/labelled_images.h"
#include "effnet/data/image/resize.h"
#include "effnet/tests/apps/study/small_study.h"
#include "effnet/tests/support/tensors.h"

namespace effnet::testing {
namespace {

// Its evidence is the brightness of the picture that it is given.
class LightMeter : public ImageClassifier {
 public:
  std::string name() const override { return "light meter"; }
  const std::vector<std::string>& classes() const override { return classes_; }
  const Preprocessing& preprocessing() const override { return input_; }
  Tensor probabilities(std::span<const Image> pictures) override {
    return Tensor::full({std::ssize(pictures), 2}, 0.5F);
  }
  Tensor probabilities(const LabelledImages& /*images*/, std::span<const int> /*samples*/,
                       const Progress& /*progress*/) override {
    return {};
  }
  std::vector<report::HeatMap> heat_maps(std::span<const Image> pictures, std::span<const int> /*targets*/) override {
    return {{input_.size, input_.size, {pictures[0].pixels.begin(), pictures[0].pixels.end()}}};
  }

 private:
  std::vector<std::string> classes_{"a", "b"};
  Preprocessing input_{.size = 32, .fit = Fit::pad};
};

}  // namespace

TEST_CASE("the heat map of a padded picture lies where the evidence is") {
  const TemporaryFolder folder;
  Image picture = Image::black(64, 128, 1);
  for (int y = 8; y < 16; ++y) std::fill_n(picture.row(y) + 96, 8, 100);
  const std::vector<std::string> paths{folder.write("wide.png", encode_png(picture))};
  LightMeter model;
  HeatMapNames names(folder.path());
  predict_batches(model, Device::cpu(), paths, [&](auto batch) { explain_answers(model, batch, names); });
  const Image map = read_image(folder / "wide.heatmap.png");
  REQUIRE((map.height > 128 && map.width == 256 && map.channels == 3));
  CHECK(map.row(24)[3 * 200] > 180);
  CHECK(map.row(44)[3 * 200] < 20);  // where a map that was stretched over the picture would put it
}

TEST_CASE("a heat map is of the flagged class, though another is as likely, unless one is named") {
  const TemporaryFolder folder;
  const std::filesystem::path file = folder.write("one.png", encode_png(Image::black(32, 32, 1)));
  const std::vector<std::string> paths{file};
  LightMeter model;
  const auto explained = [&](int named) {
    HeatMapNames names(folder.path());
    int k = -1;
    predict_batches(model, Device::cpu(), paths,
                    [&](auto batch) { k = explain_answers(model, batch, names, named).at(0).at(0).first; });
    return k;
  };
  CHECK(explained(-1) == 0);
  model.threshold = {"b", 0.2F};
  CHECK(explained(-1) == 1);
  CHECK(explained(0) == 0);
  CHECK(explain_image(model, file).picture == to_rgb(read_image(folder / "one.heatmap.png")));
  CHECK(explain_image(model, file, 0).picture != explain_image(model, file).picture);
}

TEST_CASE("a small image's heat map is of a finer layer, in any backbone, and leaves no gradients behind") {
  struct Case {
    const char* backbone;
    int size, cells;
  };
  for (const Case& known : {Case{"efficientnet_b0", 64, 8}, Case{"resnet18", 48, 12}, Case{"small_cnn", 32, 8},
                            Case{"small_cnn", 56, 14}, Case{"small_cnn", 64, 8}, Case{"inception_v3", 75, 7}}) {
    INFO(std::string(known.backbone));
    Model model = new_model({.architecture = {.backbone = known.backbone, .size = known.size},
                             .classes = {"a", "b"},
                             .weights = kNoWeights});
    model.network->head().start(HeadStart::pytorch, 1);
    // The second logit is the first one's negative, so that one of the two has evidence.
    Tensor weight = model.network->find_all<Linear>().back()->weight();
    const Tensor first = slice(weight.detach(), 0, 0, 1);
    weight.copy_from(concatenate({first, -first}, 0));
    const std::vector pictures(2, draw_phantom(PhantomKind::nodule, known.size, Random(1)).image);
    const std::vector<report::HeatMap> maps = grad_cam(model, pictures, std::vector{0, 1});
    CHECK((maps[0].height == known.cells && maps[0].width == known.cells));
    CHECK(std::ranges::max(maps[0].values) + std::ranges::max(maps[1].values) > 0);
    CHECK(maps[0].values != maps[1].values);
    for (const Tensor& parameter : model.network->parameters())
      REQUIRE((parameter.requires_grad() && !parameter.grad()));
  }
}

TEST_CASE("images in memory get the answers of their files") {
  SmallStudy study({.train_per_class = 8, .test_per_class = 2, .size = 40});
  const auto model = network_classifier(study.train(small_recipe()), Device::cpu());
  model->threshold = {"nodule", 1e-6F, 9};
  std::vector<std::string> paths, bytes;
  std::vector<Image> decoded;
  for (const PhantomFile& file : study.files) {
    bytes.push_back(read_file(paths.emplace_back(file.path)));
    decoded.push_back(read_image(file.path));
  }
  // Of all three kinds, and more than a batch.
  const size_t count = InferenceStep::batch_size(model->preprocessing().size, Device::cpu()) + 3;
  std::vector<std::string> files;
  std::vector<ImageSource> sources;
  for (size_t i = 0; i < count; ++i) {
    const size_t k = i % paths.size();
    const ImageSource kinds[] = {files.emplace_back(paths[k]), EncodedImage{bytes[k]},
                                 PixelView{decoded[k].pixels.data(), 40, 40}};
    sources.push_back(kinds[i % 3]);
  }

  const std::vector<Answer> answers = predict_images(*model, Device::cpu(), sources);
  REQUIRE(answers.size() == count);
  CHECK(answers[0].probabilities != answers[1].probabilities);
  const Answer* next = answers.data();
  predict_files(*model, Device::cpu(), files, [&](const Prediction& of_file) {
    CHECK(std::ranges::equal(next->probabilities, of_file.probabilities));
    CHECK(next->label == of_file.label);
    CHECK(next++->flagged == std::vector{1});
  });
  CHECK(predict_image(*model, sources[2]).probabilities[0] == doctest::Approx(answers[2].probabilities[0]));
  CHECK(predict_images(*model, Device::cpu(), {}).empty());

  sources.back() = EncodedImage{"nothing"};
  CHECK_ERROR("index " + std::to_string(count - 1), predict_images(*model, Device::cpu(), sources));
}

TEST_CASE("mirror images, features and ensembles change a network's answers only as they should") {
  SmallStudy study({.train_per_class = 8, .test_per_class = 2, .size = 32});
  Recipe recipe = small_recipe();
  Model model = study.train(recipe);
  LabelledImages images(study.set);
  images.decode(model.preprocessing, {});
  const std::vector<int> train = images.set().indices(Split::train), test = images.set().indices(Split::test);
  std::vector<Image> pictures, reversed;
  for (const int sample : test) reversed.push_back(mirrored(pictures.emplace_back(images.cache().image(sample))));
  const auto plain = network_classifier(model, Device::cpu());
  const Tensor own = plain->probabilities(pictures), other = plain->probabilities(reversed);
  REQUIRE(relative_error(own, other) > 1e-5);
  CHECK(!plain->knows_familiar());

  const Tensor logits =
      learn_familiarity(model, images.cache(), examples_of(images.set(), train), examples_of(images.set(), test));
  CHECK(relative_error(model.network->probabilities(logits), own) < 1e-6);
  model.averages_mirrored = true;
  const auto full = network_classifier(model, Device::cpu());
  const ImageClassifier::Answers answers = full->answers(pictures);
  CHECK(relative_error(answers.probabilities, (own + other) / 2) < 1e-6);
  CHECK(relative_error(full->probabilities(images, test, {}), answers.probabilities) < 1e-6);
  REQUIRE(answers.strangeness.size() == test.size());
  CHECK(std::ranges::max(answers.strangeness) < 1);

  recipe.seed = 1;
  Model second = study.train(recipe);
  model.threshold = {"nodule", 0.25F, 9};
  second.threshold = {"nodule", 0.5F, 4};
  const Tensor mean = (answers.probabilities + network_classifier(second, Device::cpu())->probabilities(pictures)) / 2;
  const auto both = [&] {
    std::vector<std::unique_ptr<ImageClassifier>> members;
    members.push_back(network_classifier(model, Device::cpu()));
    members.push_back(network_classifier(second, Device::cpu()));
    return ensemble_of(std::move(members));
  };
  CHECK(relative_error(both()->probabilities(pictures), mean) < 1e-6);
  CHECK(relative_error(both()->probabilities(images, test, {}), mean) < 1e-6);
  CHECK(both()->threshold == Threshold{"nodule", 0.375F, 4});
  second.preprocessing.clahe = 2;
  CHECK_ERROR("the same classes and preprocessing", both());
}

}  // namespace effnet::testing
