#include "effnet/models/weights/tensor_names.h"

#include <fmt/core.h>

#include <array>
#include <cstdio>
#include <optional>
#include <span>
#include <string_view>
#include <utility>

namespace effnet {
namespace {

struct LayerNames {
  std::string_view timm, torchvision, transformers;
};

// torchvision's head has the number after the last stage's.
constexpr std::array<LayerNames, 5> kOuterLayers{{
    {"conv_stem", "features.0.0", "efficientnet.embeddings.convolution"},
    {"bn1", "features.0.1", "efficientnet.embeddings.batchnorm"},
    {"conv_head", "features.{}.0", "efficientnet.encoder.top_conv"},
    {"bn2", "features.{}.1", "efficientnet.encoder.top_bn"},
    {"classifier", "classifier.1", "classifier"},
}};

// A block without expansion, which shifts timm's and torchvision's numbers.
constexpr std::array<LayerNames, 6> kNarrowBlockLayers{{
    {"conv_dw", "0.0", "depthwise_conv.depthwise_conv"},
    {"bn1", "0.1", "depthwise_conv.depthwise_norm"},
    {"se.conv_reduce", "1.fc1", "squeeze_excite.reduce"},
    {"se.conv_expand", "1.fc2", "squeeze_excite.expand"},
    {"conv_pw", "2.0", "projection.project_conv"},
    {"bn2", "2.1", "projection.project_bn"},
}};

constexpr std::array<LayerNames, 8> kBlockLayers{{
    {"conv_pw", "0.0", "expansion.expand_conv"},
    {"bn1", "0.1", "expansion.expand_bn"},
    {"conv_dw", "1.0", "depthwise_conv.depthwise_conv"},
    {"bn2", "1.1", "depthwise_conv.depthwise_norm"},
    {"se.conv_reduce", "2.fc1", "squeeze_excite.reduce"},
    {"se.conv_expand", "2.fc2", "squeeze_excite.expand"},
    {"conv_pwl", "3.0", "projection.project_conv"},
    {"bn3", "3.1", "projection.project_bn"},
}};

// transformers has no EfficientNetV2.
constexpr std::array<LayerNames, 5> kFusedBlockLayers{
    {{"conv", "0.0"}, {"conv_exp", "0.0"}, {"bn1", "0.1"}, {"conv_pwl", "1.0"}, {"bn2", "1.1"}}};

// The stage, and the block's index within it.
using BlockPlace = std::pair<int, int>;
using Blocks = std::map<BlockPlace, std::span<const LayerNames>>;

std::optional<BlockPlace> block_of(const std::string& name) {
  BlockPlace place;
  if (std::sscanf(name.c_str(), "blocks.%d.%d.", &place.first, &place.second) != 2) return std::nullopt;
  return place;
}

std::string translate_name(const std::string& name, Naming naming, const Blocks& blocks) {
  std::span<const LayerNames> layers = kOuterLayers;
  std::string own_prefix, prefix;
  if (const std::optional<BlockPlace> block = block_of(name)) {
    const auto [stage, index] = *block;
    layers = blocks.at(*block);
    own_prefix = fmt::format("blocks.{}.{}.", stage, index);
    prefix = naming == Naming::torchvision
                 ? fmt::format("features.{}.{}.block.", stage + 1, index)
                 : fmt::format("efficientnet.encoder.blocks.{}.", std::distance(blocks.begin(), blocks.find(*block)));
  }
  const size_t last_dot = name.rfind('.');
  for (const LayerNames& layer : layers) {
    if (name.substr(0, last_dot) != own_prefix + std::string(layer.timm)) continue;
    const std::string_view theirs = naming == Naming::torchvision ? layer.torchvision : layer.transformers;
    const int stages = blocks.empty() ? 0 : blocks.rbegin()->first.first + 1;
    return prefix + fmt::format(fmt::runtime(theirs), stages + 1) + name.substr(last_dot);
  }
  return name;
}

}  // namespace

Naming naming_of(const std::string& name) {
  if (name.starts_with("features.")) return Naming::torchvision;
  return name.starts_with("efficientnet.") ? Naming::transformers : Naming::timm;
}

std::map<std::string, std::string> translate_names(const std::vector<std::string>& names, Naming naming) {
  Blocks blocks;
  for (const std::string& name : names) {
    const std::optional<BlockPlace> block = block_of(name);
    if (!block) continue;
    std::span<const LayerNames>& layers = blocks.emplace(*block, kNarrowBlockLayers).first->second;
    if (name.ends_with(".bn3.weight")) layers = kBlockLayers;
    if (name.ends_with(".conv.weight") || name.ends_with(".conv_exp.weight")) layers = kFusedBlockLayers;
  }
  std::map<std::string, std::string> translated;
  for (const std::string& name : names) {
    translated[name] = naming == Naming::timm ? name : translate_name(name, naming, blocks);
  }
  return translated;
}

}  // namespace effnet
