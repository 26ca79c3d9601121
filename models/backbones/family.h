// A family of networks is one table of stages. Two multipliers make its members: see efficientnet.h.
#pragma once

#include <vector>

#include "effnet/layers/ops/ops.h"

namespace effnet {

struct Family {
  // A run of MBConv blocks that are alike, but that only the first has the stride.
  struct Stage {
    int expansion, channels, repeats, kernel, stride;
    Activation activation = Activation::silu;
    double squeeze_ratio = 0.25;  // 0 for no squeeze-excite

    bool operator==(const Stage&) const = default;
  };

  std::vector<Stage> stages;
  int stem_channels = 32, head_channels = 1280;
  Activation activation = Activation::silu;  // of the stem and the head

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

}  // namespace effnet
