// Three libraries publish EfficientNet's tensors, in the same layouts and under different names:
//
//   timm, and effnet   blocks.1.0.conv_dw.weight
//   torchvision        features.2.0.block.1.0.weight
//   transformers       efficientnet.encoder.blocks.1.depthwise_conv.depthwise_conv.weight
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

namespace effnet {

enum class Naming : uint8_t { timm, torchvision, transformers };

// Whose name this is. One that belongs to neither of the others counts as timm's.
Naming naming_of(const std::string& name);

// From each of timm's names to the library's. `names` are all those of a network or of its backbone, because
// transformers numbers the blocks straight through the stages. A name that the library does not have stays as it is.
std::map<std::string, std::string> translate_names(const std::vector<std::string>& names, Naming naming);

}  // namespace effnet
