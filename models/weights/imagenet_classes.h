#pragma once

#include <string>
#include <vector>

namespace effnet {

constexpr int kImageNetClasses = 1000;

// The classes of ImageNet-1k, in the order of a pretrained model's logits.
std::vector<std::string> imagenet_classes();

}  // namespace effnet
