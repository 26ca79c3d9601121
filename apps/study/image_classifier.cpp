#include "effnet/apps/study/image_classifier.h"

#include "effnet/apps/study/feature_classifier.h"
#include "effnet/apps/study/grad_cam.h"
#include "effnet/apps/study/labelled_images.h"
#include "effnet/apps/study/settings.h"

namespace effnet {
namespace {

class NetworkClassifier : public ImageClassifier {
 public:
  NetworkClassifier(Model model, Device device)
      : model_(std::move(model)), device_(device), predictor_(*model_.network, device) {}

  std::string name() const override { return model_.network->architecture().backbone; }
  const std::vector<std::string>& classes() const override { return model_.classes; }
  const Preprocessing& preprocessing() const override { return model_.preprocessing; }

  Tensor probabilities(std::span<const Image> pictures) override {
    return model_.network->probabilities(predictor_.logits(to_input(pictures, model_.preprocessing, device_)));
  }
  Tensor probabilities(const LabelledImages& images, std::span<const int> samples, const Progress& progress) override {
    return model_.network->probabilities(
        predictor_.logits(images.cache(), examples_of(images.set(), samples), model_.preprocessing, progress));
  }

  bool has_heat_maps() const override { return true; }
  report::HeatMap heat_map(const Image& picture, int target_class) override {
    return grad_cam(model_, picture, target_class);
  }

 private:
  Model model_;
  Device device_;
  Predictor predictor_;
};

}  // namespace

std::unique_ptr<ImageClassifier> network_classifier(Model model, Device device) {
  return std::make_unique<NetworkClassifier>(std::move(model), device);
}

std::unique_ptr<ImageClassifier> stored_classifier(const std::string& source, const Recipe& recipe, Device device,
                                                   Monitor& monitor) {
  std::error_code unknown;
  std::filesystem::path file = source;
  if (std::filesystem::is_directory(file, unknown)) file /= kModelFileName;
  if (std::filesystem::is_regular_file(file, unknown) && FeatureClassifier::is_in(file)) {
    return FeatureClassifier::open(file, device);
  }
  return network_classifier(stored_model(source, recipe, device, monitor), device);
}

}  // namespace effnet
