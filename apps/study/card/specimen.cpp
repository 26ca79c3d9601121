#include "effnet/apps/study/card/specimen.h"

#include <cmath>

#include "effnet/data/loader.h"
#include "effnet/layers/modules/batch_norm.h"

namespace effnet {
namespace {

// Biases and the norms' gammas and betas lie about 1. Other weights keep the variance of their layer's input.
Tensor made_up(const Parameter& parameter, Random& random) {
  const Tensor& tensor = parameter.tensor;
  if (tensor.rank() == 1) return Tensor::uniform(tensor.shape(), random, 0.7F, 1.3F);
  const float limit =
      std::sqrt(3.F * static_cast<float>(parameter.file_shape()[0]) / static_cast<float>(tensor.size()));
  return Tensor::uniform(tensor.shape(), random, -limit, limit);
}

// Waves under noise. They differ enough from picture to picture that pooling does not make all pictures alike.
Image made_up_picture(int size, Random random) {
  Image picture = Image::black(size, size, 3);
  for (int channel = 0; channel < 3; ++channel) {
    const double level = random.uniform(90, 165), height = random.uniform(10, 50), noise = random.uniform(10, 40);
    const double across = random.uniform(-20, 20) / size, down = random.uniform(-20, 20) / size;
    for (int y = 0; y < size; ++y) {
      for (int x = 0; x < size; ++x) {
        picture.row(y)[3 * x + channel] =
            static_cast<uint8_t>(level + height * std::sin(across * x + down * y) + random.uniform(-noise, noise));
      }
    }
  }
  return picture;
}

void forget_old_statistics(Classifier& network) {
  for (BatchNorm* norm : network.find_all<BatchNorm>()) norm->set_momentum(1);
}

}  // namespace

std::unique_ptr<Classifier> copy_of(const Classifier& network, Device device) {
  std::unique_ptr<Classifier> copy = unset_network(network.architecture());
  const std::vector<Parameter> originals = network.tensors();
  std::vector<Parameter> copies = copy->tensors();
  for (size_t i = 0; i < copies.size(); ++i) copies[i].tensor.copy_from(originals[i].tensor);
  copy->to(device);
  return copy;
}

Specimen::Specimen(Architecture architecture, int size, int images, uint64_t seed) {
  // A head has few values, so its gradient could change by any amount if rounding took one across ReLU's corner, or
  // made another the maximum. It gets their smooth kin.
  architecture.head.activation = HeadConfig::Activation::silu;
  if (architecture.head.pooling == HeadConfig::Pooling::max) {
    architecture.size = size;
    architecture.head.window = unset_network(architecture)->backbone().map_size(size);
    architecture.head.pooling = HeadConfig::Pooling::window;
  }
  original_ = unset_network(architecture);
  Random random(seed);
  for (Parameter& parameter : original_->tensors()) {
    if (!parameter.is_buffer) parameter.tensor.copy_from(made_up(parameter, random));
  }
  std::vector<int> all;
  for (int i = 0; i < images; ++i) {
    pictures_.push_back(made_up_picture(size, random.fork(i)));
    all.push_back(i);
  }
  const NoGrad no_grad;
  forget_old_statistics(*original_);
  (*original_)(this->images(all, Device::cpu()));
}

std::unique_ptr<Classifier> Specimen::network(Device device, DType rounding) const {
  std::unique_ptr<Classifier> copy = copy_of(*original_, device);
  forget_old_statistics(*copy);
  if (rounding == DType::f32) return copy;
  for (Tensor& weight : copy->parameters()) weight.copy_from(as_f32(cast(weight.detach(), rounding)));
  return copy;
}

Tensor Specimen::images(const std::vector<int>& numbers, Device device) const {
  std::vector<Image> batch;
  batch.reserve(numbers.size());
  for (const int number : numbers) batch.push_back(pictures_[number]);
  return to_input(batch, {.size = pictures_[0].height}, device);
}

}  // namespace effnet
