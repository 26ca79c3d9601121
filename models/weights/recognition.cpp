#include "effnet/models/weights/recognition.h"

#include <fmt/core.h>

#include <algorithm>

#include "effnet/layers/modules/convolution.h"
#include "effnet/models/backbones/backbone.h"
#include "effnet/models/backbones/registry.h"

namespace effnet {
namespace {

// Of a tensor that timm calls `name`, among those that it calls `all`. Empty if the file has none.
Shape shape_in(const WeightSource& source, const std::string& name, const std::vector<std::string>& all) {
  const auto found = source.file.entries().find(translate_names(all, source.naming).at(name));
  return found == source.file.entries().end() ? Shape() : found->second.shape;
}

Shape shape_in(const WeightSource& source, const std::string& name) { return shape_in(source, name, {name}); }

bool is_depthwise_filter(const Shape& shape) { return shape.size() == 4 && shape[1] == 1; }

// The first row with the file's kinds of block, its last convolution, and no fewer MBConv blocks. A file that merely
// lacks a tensor is so recognised, and loading then names that tensor.
const KnownBackbone& recognize_efficientnet(const WeightSource& source) {
  const Shape first_filter = shape_in(source, "blocks.0.0.conv.weight");
  const bool is_fused = first_filter.size() == 4 && !is_depthwise_filter(first_filter);
  const bool excites = is_fused || !shape_in(source, "blocks.0.0.se.conv_reduce.weight").empty();
  const auto& entries = source.file.entries();
  // The stem of a model for grey pictures looks like a depthwise layer.
  const int64_t blocks =
      std::ranges::count_if(entries, [](const auto& entry) { return is_depthwise_filter(entry.second.shape); }) -
      (is_depthwise_filter(shape_in(source, "conv_stem.weight")) ? 1 : 0);
  const SkipInitialization unset;
  for (const KnownBackbone& known : known_backbones()) {
    if (!known.family || known.from_scratch) continue;
    const std::vector<Family::Stage>& stages = known.family->stages;
    if (stages.front().fused != is_fused || (stages.back().squeeze_ratio > 0) != excites) continue;
    const std::shared_ptr<Backbone> candidate = known.make({});
    const std::vector<Parameter> tensors = candidate->tensors();
    std::vector<std::string> names(tensors.size());
    std::ranges::transform(tensors, names.begin(), &Parameter::name);
    const Parameter& head = *std::ranges::find(tensors, "conv_head.weight", &Parameter::name);
    if (shape_in(source, head.name, names) == head.file_shape() &&
        std::ssize(candidate->find_all<DepthwiseConv2d>()) >= blocks)
      return known;
  }
  throw Error(fmt::format(
      "{} does not say what model it holds, and its tensors are not those of EfficientNet-B0 to B7, V2 or Lite "
      "under the names of timm, torchvision or transformers, nor those of another model that effnet has",
      source.file.path().string()));
}

// Most EfficientNets have a twin with TensorFlow's padding and the same tensors. A wrong guess would load without
// complaint and give wrong results, so there is none.
const KnownBackbone& choose_twin(const WeightSource& source, const KnownBackbone& found, const std::string& expected) {
  const std::string name = found.name.substr(found.name.starts_with("tf_") ? 3 : 0);
  const KnownBackbone *own = find_backbone(name), *tensorflows = find_backbone("tf_" + name);
  if (own == nullptr || tensorflows == nullptr) return found;
  if (source.naming != Naming::timm) return source.naming == Naming::transformers ? *tensorflows : *own;
  if (!expected.empty()) return expected.starts_with("tf_") ? *tensorflows : *own;
  const std::string file_name = source.file.path().filename();
  if (file_name.find(tensorflows->name) != std::string::npos) return *tensorflows;
  if (file_name.find(name) != std::string::npos) return *own;
  throw Error(
      fmt::format("{0} holds either {1} or tf_{1}, which have the same tensors and pad differently. Say which "
                  "with --model, or put it in the file's name",
                  source.file.path().string(), name));
}

// Where torchvision's weights differ from timm's of the same name.
struct TorchvisionWeights {
  std::string_view name;
  int cropped, resized;
  bool has_tensorflows_epsilon = false;
  Interpolation interpolation = Interpolation::bicubic;
  bool signed_pixels = false;
};

constexpr TorchvisionWeights kTorchvisionWeights[] = {
    {"efficientnet_b0", 224, 256},
    {"efficientnet_b1", 240, 256},
    {"efficientnet_b2", 288, 288},
    {"efficientnet_b3", 300, 320},
    {"efficientnet_b4", 380, 384},
    {"efficientnet_b5", 456, 456, true},
    {"efficientnet_b6", 528, 528, true},
    {"efficientnet_b7", 600, 600, true},
    {"efficientnetv2_s", 384, 384, true, Interpolation::bilinear},
    {"efficientnetv2_m", 480, 480, true, Interpolation::bilinear},
    {"efficientnetv2_l", 480, 480, true, Interpolation::bicubic, true}};

// What the library that named the tensors does with its own published weights.
ModelDescription usual_description(const WeightSource& source, KnownBackbone known) {
  const Shape classifier = shape_in(source, known.classifier + ".weight");
  const auto classes = static_cast<int>(classifier.empty() ? 0 : std::min<int64_t>(classifier[0], 1'000'000'000));
  ModelDescription description{.architecture = {.backbone = known.name, .classes = classes}};
  for (const TorchvisionWeights& theirs : kTorchvisionWeights) {
    if (source.naming != Naming::torchvision || theirs.name != known.name) continue;
    known.size = theirs.cropped;
    known.crop_fraction = static_cast<double>(theirs.cropped) / theirs.resized;
    known.interpolation = theirs.interpolation;
    known.signed_pixels = theirs.signed_pixels;
    if (theirs.has_tensorflows_epsilon) description.architecture.epsilon = 1e-3;
  }
  Preprocessing& input = description.preprocessing;
  input.size = known.size;
  if (source.naming == Naming::transformers) return description;
  input.fit = Fit::crop;
  input.crop_fraction = known.crop_fraction;
  input.interpolation = known.interpolation;
  if (known.signed_pixels) input.mean = input.deviation = {0.5F, 0.5F, 0.5F};
  return description;
}

}  // namespace

ModelDescription describe_by_tensors(const WeightSource& source, const Architecture& expected) {
  // For the backbones that are not EfficientNets, timm and torchvision use the same names.
  const std::deque<KnownBackbone>& rows = known_backbones();
  const auto other = std::find_if(rows.rbegin(), rows.rend(), [&](const KnownBackbone& known) {
    return !known.signature.empty() && source.file.entries().contains(known.signature);
  });
  if (other != rows.rend()) return usual_description(source, *other);

  if (!expected.width && !expected.depth) {
    return usual_description(source, choose_twin(source, recognize_efficientnet(source), expected.backbone));
  }
  const KnownBackbone& scaled = known_backbone(expected.backbone);
  ModelDescription description = usual_description(source, choose_twin(source, scaled, expected.backbone));
  description.architecture.width = expected.width.value_or(scaled.width);
  description.architecture.depth = expected.depth.value_or(scaled.depth);
  return description;
}

}  // namespace effnet
