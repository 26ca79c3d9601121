// The backbones that have names. A new family adds its rows to known_backbones() and nothing elsewhere.
#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "effnet/models/architecture.h"
#include "effnet/tensor/random.h"

namespace effnet {

class Backbone;

struct KnownBackbone {
  std::string name;     // timm's
  std::string weights;  // the hub name of the default weights; empty if none are published
  int size = 0;         // the input that those were trained on
  double crop_fraction = 0;
  float dropout = 0;  // what its authors put before the classifier
  std::unique_ptr<Backbone> (*make)(const Architecture&, Random&) = nullptr;
};

const std::vector<KnownBackbone>& known_backbones();

// Null for an unknown name.
const KnownBackbone* find_backbone(std::string_view name);
// Throws a UsageError that lists the names.
const KnownBackbone& known_backbone(std::string_view name);

}  // namespace effnet
