#include "effnet/models/classifier.h"

#include <fmt/core.h>

#include "effnet/kernels/platform/error.h"
#include "effnet/models/backbones/registry.h"

namespace effnet {

Classifier::Classifier(Architecture architecture) : architecture_(std::move(architecture)) {
  validate(architecture_);
  const KnownBackbone& known = known_backbone(architecture_.backbone);
  if (architecture_.size == 0) architecture_.size = known.size;
  backbone_ = add("", known.make(architecture_));
  if (backbone_->map_size(architecture_.size) < 1) {
    int smallest = architecture_.size;
    while (backbone_->map_size(smallest) < 1) ++smallest;
    throw UsageError(
        fmt::format("{} needs an input size of at least {}, not {}", known.name, smallest, architecture_.size));
  }
  head_ = add("", Head({.channels = backbone_->channels(),
                        .map_size = backbone_->map_size(architecture_.size),
                        .classes = architecture_.classes,
                        .config = architecture_.head,
                        .classifier_name = known.classifier}));
}

Tensor Classifier::forward(const Tensor& images) {
  if (architecture_.head.pooling == HeadConfig::Pooling::average) return head_->from_pooled(backbone_->pooled(images));
  return head_(backbone_->stored_maps(images));
}

Tensor Classifier::logits_and_features(const Tensor& images) {
  if (architecture_.head.pooling == HeadConfig::Pooling::average) {
    const Tensor features = backbone_->pooled(images);
    return concatenate({head_->from_pooled(features), features}, 1);
  }
  const Tensor maps = backbone_->stored_maps(images);
  return concatenate({head_(maps), global_average_pool(maps)}, 1);
}

Tensor Classifier::probabilities(const Tensor& logits) const {
  if (architecture_.output == Architecture::Output::softmax) return softmax(logits);
  if (architecture_.output == Architecture::Output::independent) return sigmoid(logits);
  // The softmax of log sigmoid(x) = min(x, 0) + log sigmoid(|x|). The sigmoids themselves could all round to 0.
  return softmax(log(sigmoid(abs(logits))) - relu(-logits));
}

std::unique_ptr<Classifier> unset_network(const Architecture& architecture) {
  const SkipInitialization unset;
  return std::make_unique<Classifier>(architecture);
}

}  // namespace effnet
