// A family that is not the paper's, with blocks that the fused kernels cover and blocks that they do not.
#pragma once

#include "effnet/models/backbones/registry.h"

namespace effnet::testing {

// Returns its name.
inline std::string small_family() {
  const char* name = "small_family";
  if (find_backbone(name) != nullptr) return name;
  add_family(
      name,
      {.stages = {{1, 8, 1, 3, 1}, {4, 16, 2, 3, 2, Activation::relu6, 0}, {4, 24, 1, 5, 2, Activation::relu, 0.5}},
       .stem_channels = 16,
       .head_channels = 32,
       .activation = Activation::relu6});
  return name;
}

}  // namespace effnet::testing
