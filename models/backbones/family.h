// A family of networks is one table of stages. Two multipliers make its members: see efficientnet.h.
#pragma once

#include <vector>

#include "effnet/layers/ops/ops.h"

namespace effnet {

struct Family {
  // A run of blocks that are alike, but that only the first has the stride.
  struct Stage {
    int expansion, channels, repeats, kernel, stride;
    Activation activation = Activation::silu;
    double squeeze_ratio = 0.25;  // 0 for no squeeze-excite
    bool fused = false;           // Fused-MBConv blocks, which have no squeeze-excite

    bool operator==(const Stage&) const = default;
  };

  std::vector<Stage> stages;
  int stem_channels = 32, head_channels = 1280;
  Activation activation = Activation::silu;  // of the stem and the head
  bool scales_ends = true;   // if not, the stem and the head keep their channels, and the outer stages their repeats
  double least_share = 0.9;  // of its scaled channels that a layer keeps when they are rounded

  bool operator==(const Family&) const = default;
};

// B0's table, from the paper.
inline Family efficientnet_family() {
  return {{{.expansion = 1, .channels = 16, .repeats = 1, .kernel = 3, .stride = 1},
           {.expansion = 6, .channels = 24, .repeats = 2, .kernel = 3, .stride = 2},
           {.expansion = 6, .channels = 40, .repeats = 2, .kernel = 5, .stride = 2},
           {.expansion = 6, .channels = 80, .repeats = 3, .kernel = 3, .stride = 2},
           {.expansion = 6, .channels = 112, .repeats = 3, .kernel = 5, .stride = 1},
           {.expansion = 6, .channels = 192, .repeats = 4, .kernel = 5, .stride = 2},
           {.expansion = 6, .channels = 320, .repeats = 1, .kernel = 3, .stride = 1}}};
}

// For small devices: their accelerators lack squeeze-excite, and ReLU6 keeps values in a range that suits 8 bits.
inline Family lite_family() {
  Family family = efficientnet_family();
  for (Family::Stage& stage : family.stages) {
    stage.activation = Activation::relu6;
    stage.squeeze_ratio = 0;
  }
  family.activation = Activation::relu6;
  family.scales_ends = false;
  return family;
}

// EfficientNetV2 (Tan and Le, 2021). Every kernel is 3 x 3, and the first three stages are Fused-MBConv.
struct V2Stage {
  int expansion, channels, repeats, stride;
};

inline Family v2_family(int stem_channels, const std::vector<V2Stage>& stages) {
  Family family{.stem_channels = stem_channels, .least_share = 0};
  for (const V2Stage& stage : stages) {
    const bool fused = family.stages.size() < 3;
    family.stages.push_back({.expansion = stage.expansion,
                             .channels = stage.channels,
                             .repeats = stage.repeats,
                             .kernel = 3,
                             .stride = stage.stride,
                             .squeeze_ratio = fused ? 0 : 0.25,
                             .fused = fused});
  }
  return family;
}

// B0 to B3 scale the first of these. S, M and L each have a table of their own.
inline Family v2_base_family() {
  return v2_family(32, {{1, 16, 1, 1}, {4, 32, 2, 2}, {4, 48, 2, 2}, {4, 96, 3, 2}, {6, 112, 5, 1}, {6, 192, 8, 2}});
}
inline Family v2_small_family() {
  return v2_family(24, {{1, 24, 2, 1}, {4, 48, 4, 2}, {4, 64, 4, 2}, {4, 128, 6, 2}, {6, 160, 9, 1}, {6, 256, 15, 2}});
}
inline Family v2_medium_family() {
  return v2_family(
      24,
      {{1, 24, 3, 1}, {4, 48, 5, 2}, {4, 80, 5, 2}, {4, 160, 7, 2}, {6, 176, 14, 1}, {6, 304, 18, 2}, {6, 512, 5, 1}});
}
inline Family v2_large_family() {
  return v2_family(
      32,
      {{1, 32, 4, 1}, {4, 64, 7, 2}, {4, 96, 7, 2}, {4, 192, 10, 2}, {6, 224, 19, 1}, {6, 384, 25, 2}, {6, 640, 7, 1}});
}

}  // namespace effnet
