// 16 bits are hardest on published weights and grey pictures, which random numbers do not resemble.
#include "effnet/data/image/resize.h"
#include "effnet/models/backbones/registry.h"
#include "effnet/tensor/autograd.h"
#include "effnet/tests/kernels/cuda/card.h"
#include "effnet/tests/support/hub.h"
#include "effnet/tests/support/tensors.h"

namespace effnet::testing {
namespace {

Tensor xray_batch(const std::filesystem::path& folder, const Preprocessing& preprocessing) {
  std::vector<float> values;
  for (const char* name : {"Covid/0100.jpeg", "Covid/094.png", "Normal/0101.jpeg", "Normal/0102.jpeg",
                           "Viral Pneumonia/0101.jpeg", "Viral Pneumonia/0102.jpeg"}) {
    const Image image = to_rgb(fit_to_input(read_image(folder / name), preprocessing));
    for (size_t i = 0; i < image.pixels.size(); ++i) {
      values.push_back((image.pixels[i] / 255.F - preprocessing.mean[i % 3]) / preprocessing.deviation[i % 3]);
    }
  }
  return Tensor::from({6, preprocessing.size, preprocessing.size, 3}, values);
}

TEST_CASE("the published B0 keeps its answers on X-rays in 16 bits") {
  const auto card = test_card(Needs::sixteen_bits);
  const auto folder = card ? real_data("covid-317/test") : std::nullopt;
  if (!folder || !hub_has(known_backbone("efficientnet_b0").weights)) return;
  const Model model = open_model("efficientnet_b0");

  Classifier& network = *model.network;
  const NoGrad no_grad;
  const Tensor images = xray_batch(*folder, model.preprocessing);
  const auto on = [&](Device device, const auto& function) {
    network.to(device);
    return function(images.to(device)).to(Device::cpu());
  };
  const auto probabilities = [&](const Tensor& x) { return network.probabilities(network(x)); };
  const std::vector<float> misses = (on(*card, probabilities) - on(Device::cpu(), probabilities)).values();
  float worst = 0;
  for (const float miss : misses) worst = larger(worst, std::fabs(miss));
  CHECK(worst < 0.05);

  network.train();
  const auto features = [&](const Tensor& x) { return network.backbone().pooled(x); };
  CHECK(relative_error(on(*card, features), on(Device::cpu(), features)) < 0.1);
}

}  // namespace
}  // namespace effnet::testing
