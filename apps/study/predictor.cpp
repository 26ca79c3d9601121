#include "effnet/apps/study/predictor.h"

#include <algorithm>
#include <cmath>

#include "effnet/kernels/error.h"
#include "effnet/kernels/system.h"

namespace effnet {
namespace {

bool is_finite(const Tensor& tensor) {
  return std::all_of(tensor.data(), tensor.data() + tensor.size(), [](float value) { return std::isfinite(value); });
}

}  // namespace

Tensor Predictor::replayed(const Tensor& images) {
  Buffers& buffers = buffers_[images.shape()];
  if (!buffers.images) {
    buffers = {Tensor::empty(images.shape(), device_), Tensor::empty({images.size(0), outputs_}, device_)};
  }
  buffers.images.copy_from(images);
  graphs_.run(images.shape(), [&] { buffers.logits.copy_from(network_(buffers.images)); });
  return buffers.logits;
}

Tensor Predictor::logits(const Tensor& images) {
  const NoGrad no_grad;
  network_.eval();
  Tensor logits = (device_.is_host() ? network_(images) : replayed(images)).to(Device::cpu());
  if (is_finite(logits)) return logits;
  const Fusion fp32(device_, false);
  logits = network_(images.to(device_)).to(Device::cpu());
  if (is_finite(logits)) return logits;
  throw Error(
      "the model's output is NaN or infinite: its weights have diverged or are damaged. Train with a lower --lr");
}

Tensor Predictor::logits(const ImageCache& cache, const std::vector<Example>& examples,
                         const Preprocessing& preprocessing, const Progress& progress) {
  Loader loader(cache, examples, preprocessing, {.batch_size = batch_size(cache.size(), device_)});
  Tensor all = Tensor::empty({loader.example_count(), outputs_});
  int64_t done = 0;
  for (int batch = 0; batch < loader.batch_count(); ++batch) {
    loader.stage(0, batch);
    const Tensor part = logits(loader.images());
    all.alias(part.shape(), done * all.size(1)).copy_from(part);
    done += part.size(0);
    if (progress) progress(done, loader.example_count());
  }
  return all;
}

int Predictor::batch_size(int image_size, Device device) {
  const int at_224 = device.is_host() ? std::max(32, 2 * thread_count()) : 128;
  return std::clamp(at_224 * 224 * 224 / (image_size * image_size), 1, 256);
}

}  // namespace effnet
