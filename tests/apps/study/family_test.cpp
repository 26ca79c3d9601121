// A table of stages from outside the library.
#include "effnet/data/loader.h"
#include "effnet/models/backbones/efficientnet.h"
#include "effnet/tests/apps/study/small_study.h"
#include "effnet/tests/models/small_family.h"

namespace effnet::testing {

TEST_CASE("a family of one's own trains, and opens again with the same answers") {
  SmallStudy study;
  const Model model = study.train({.model = small_family(), .size = 32, .epochs = 6, .batch_size = 8});
  CHECK(study.state.history.back().train_loss < study.state.history.front().train_loss);
  const TemporaryFolder folder;
  save_model(model, folder / "model.safetensors");

  Random random(1);
  const Tensor images = Tensor::normal({2, 33, 33, 3}, random);
  const NoGrad no_grad;
  model.network->eval();
  const std::vector<float> logits = (*model.network)(images).values();
  CHECK((*open_model(folder / "model.safetensors").network)(images).values() == logits);
  CHECK(model.network->backbone()(images).shape() == Shape{2, 5, 5, 32});
  CHECK(model.network->backbone().map_size(33) == 5);

  // The stem and the head have ReLU6 too, which the folded kernels do not know.
  const Fusion plain_ops(Device::cpu(), false);
  const std::vector<float> unfused = (*model.network)(images).values();
  for (size_t i = 0; i < logits.size(); ++i) CHECK(logits[i] == doctest::Approx(unfused[i]).epsilon(1e-4));
}

TEST_CASE("a family that cannot be built, or whose name is taken, is refused") {
  CHECK_ERROR("at least one stage", EfficientNet({.family = {}}));
  CHECK_ERROR("must be at least 1", EfficientNet({.family = {{{6, 16, 0, 3, 1}}}}));
  CHECK_ERROR("already names a backbone", add_family("resnet18", efficientnet_family()));
  CHECK(!same_backbone_tensors({small_family()}, {"efficientnet_b0"}));
  CHECK(same_backbone_tensors({"tf_efficientnet_b0"}, {"efficientnet_b0"}));
}

}  // namespace effnet::testing
